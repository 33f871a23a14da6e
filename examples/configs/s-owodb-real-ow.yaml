# REAL-OW, table 1: means over five seeds. The paper gives no schedule; this is Deformable DETR's.
data: data/coco
out: runs/s-owodb-real-ow
protocol: s-owodb
method: real-ow
base: OpenGVLab/pvt_v2_b2
lr: 2e-4
head_lr: 2e-4
augment: true
flip: true
crop: true
dropout: true
auxiliary_losses: true
image_size: 1066  # a short side of 800 at 4:3
epochs: 50  # of learning steps; there are five times as many consolidation steps
max_steps: 0
batch_size: 16
seeds: 0,1,2,3,4
