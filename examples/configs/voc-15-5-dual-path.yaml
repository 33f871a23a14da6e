# Dual-Path, table 2. The paper gives no schedule; this is DINO's usual one.
data: data/VOCdevkit/VOC2007
out: runs/voc-15-5-dual-path
protocol: voc-15-5
method: dual-path
base: ustc-community/dfine-xlarge-obj365
rank: 48
lr: 1e-4
head_lr: 1e-4
replay_weight: 30
augment: true
image_size: 800
epochs: 12
max_steps: 0
batch_size: 16
