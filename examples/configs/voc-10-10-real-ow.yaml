# REAL-OW, table 3: means over five seeds. The paper gives no schedule; this is Deformable DETR's.
data: data/VOCdevkit/VOC2007
out: runs/voc-10-10-real-ow
protocol: voc-10-10
ap: voc07
method: real-ow
base: OpenGVLab/pvt_v2_b2
lr: 2e-4
head_lr: 2e-4
augment: true
image_size: 1333
epochs: 50
max_steps: 0
batch_size: 16
seeds: 0,1,2,3,4
