# Dual-Path, table 3. The paper gives no schedule; this is DINO's usual one.
data: data/coco
out: runs/coco-40-40-dual-path
protocol: coco-40-40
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
