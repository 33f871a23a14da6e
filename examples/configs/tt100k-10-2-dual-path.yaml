# Dual-Path, table 4. The paper gives no schedule; this is DINO's usual one.
data: data/tt100k
out: runs/tt100k-10-2-dual-path
protocol: tt100k-10-2
method: dual-path
base: ustc-community/dfine-xlarge-obj365
rank: 48
lr: 1e-4
head_lr: 5e-3
replay_weight: 30
augment: true
image_size: 800
epochs: 12
max_steps: 0
batch_size: 16
