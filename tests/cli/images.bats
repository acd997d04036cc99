#!/usr/bin/env bats
# Convolutions, and the shipped classifiers.
load helpers

# example FOLDER RANKS NAME [KEY=VALUE]...
example() { train "$1" "$2" "$SOURCE/configs/$3.cfg" data.train="$BUILD/examples/shapes.safetensors" "${@:4}"; }

# refused LAYER TEXT...: the layer, on line 2 and after a batch of [1, 16, 16] images, gives that error.
refused() {
  printf 'model = { layers = (\n{ name = "odd"; in = "image"; %s },\n{ op = "average"; }); };\n' "$1" >odd.cfg
  run -2 apt-train plan -n 1 -c odd.cfg -s data.train="$BUILD/examples/shapes.safetensors" -s train.batch=2 -s train.steps=1 -s optimizer.lr=1
  said "odd.cfg:2: odd: " "${@:2}"
}

@test "a convolutional net matches PyTorch, split by samples, output channels or input channels" {
  matches 1 conv train.threads=2
  matches 8 conv parallel.mp=2 parallel.dp=2 parallel.pp=2 parallel.zero=3 train.micro_batches=3
  matches 3 conv parallel.mp=3 'parallel.shard=({layer="conv1";impl="row";},
    {layer="conv2";weight=["-","mp","-","-"];sizes=[0,6,0];})'
  matches 4 conv parallel.mp=2 parallel.dp=2 'parallel.shard=({layer="conv2";weight=["-","-","mp","dp"];in=["-","-","mp","-"];})'
}

@test "two convolutions with a pool between them cost one all-reduce" {
  run -0 apt-train plan -c "$CASES/conv/run.cfg" -n 2 -s parallel.mp=2 --show program
  said "all-reduce"
  said "all-reduce" conv2
}

@test "four-dimensional weights resume under another layout, and Muon leaves them to AdamW" {
  local muon=(optimizer.type=muon train.steps=4 eval.samples=8)
  example whole 1 vit "${muon[@]}"
  example parts 3 vit "${muon[@]}" parallel.dp=3 parallel.zero=3 --stop-at=2
  example parts 2 vit "${muon[@]}" parallel.mp=2 'parallel.shard=({layer="embed";weight=["mp","-","-","-"];})'
  agree {parts,whole}/metrics.jsonl 1e-5 1e-4
  grep -a exp_avg_sq/embed.weight whole/step-*/rank-00000.safetensors >/dev/null
  grep -a momentum_buffer/block.0.mlp.up.weight whole/step-*/rank-00000.safetensors >/dev/null
}

@test "LoRA trains beside a convolution that is frozen or trains in full" {
  local lora=(lora.rank=2 train.steps=3 optimizer.warmup=0 eval.samples=8)
  example frozen 1 vit "${lora[@]}" model.storage=int8
  example full 1 vit "${lora[@]}" model.storage=int8 lora.train=embed
  differ {frozen,full}/metrics.jsonl
  run -2 example refused 1 vit "${lora[@]}" lora.layers=embed
  said '"embed" matches no linear layer'
}

@test "a window that does not fit is refused with the line and both shapes" {
  refused 'op = "conv2d"; size = 2; kernel = 19; padding = 1;' "[samples, 1, 16, 16]" "[19, 19]" "padded [18, 18]"
  refused 'op = "max_pool"; kernel = 17;' "[samples, 1, 16, 16]" "[17, 17]"
  refused 'op = "conv2d"; size = 2; kernel = 3; padding = -1;' "padding is -1"
  refused 'op = "conv2d"; size = 2; kernel = 3; stride = 9999; padding = 2147483647;' "too many"
  refused 'op = "max_pool"; kernel = 2; stride = 0;' "stride is 0"
  refused 'op = "conv2d"; size = 2;' "needs the key kernel"
  sed 's/"image"/"x"/; s/size = 2;/& kernel = 1;/' odd.cfg >flat.cfg
  run -2 apt-train plan -n 1 -c flat.cfg -s data.train="$BUILD/examples/points.safetensors" -s train.batch=2 -s train.steps=1 -s optimizer.lr=1
  said "flat.cfg:2: odd: x has shape [samples, 2]" "[samples, channels, height, width]"
}

@test "a ViT and a padded encoder match PyTorch, on one rank and on meshes" {
  for name in vit encoder; do
    matches 1 $name
    matches 6 $name parallel.mp=3 parallel.pp=2 train.micro_batches=3
  done
}

@test "the shipped encoder trains alike on any layout, and reads its mask" {
  local small=(model.vars.{vocab=23,context=16,classes=3,width=12,depth=2,heads=3} train.steps=3 train.batch=7 optimizer.lr=0.01)
  echo 'model = { use = "encoder"; };' >encoder.cfg
  train one 1 encoder.cfg "${small[@]}" data.train="$CASES/encoder/train.safetensors"
  train many 4 encoder.cfg "${small[@]}" data.train="$CASES/encoder/train.safetensors" parallel.mp=2 parallel.pp=2
  same_to_rounding many one
  sed 's/, "mask"//' "$SOURCE/models/encoder.cfg" >unmasked.cfg
  train unmasked 1 encoder.cfg "${small[@]}" data.train="$CASES/encoder/train.safetensors" model.use=unmasked.cfg
  differ {unmasked,one}/metrics.jsonl
}
