"""A PVT backbone alone, on which a small transformer is built in place of the full one."""

from hf_iod.detectors import pvt
from tests.support.bases import tiny_pvt

_SIZES = {"d_model": 64, "encoder_layers": 1, "decoder_layers": 2}
_SIZES |= {"encoder_ffn_dim": 32, "decoder_ffn_dim": 32}


def small_pvt(folder, monkeypatch):
    monkeypatch.setattr(pvt, "TRANSFORMER", pvt.TRANSFORMER | _SIZES)
    return tiny_pvt(folder)
