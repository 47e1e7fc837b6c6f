#!/usr/bin/env bash
# Writes profiles/reference/ again: all of it, or the parts that the arguments name.
# The work is kept in build/reference/, so a second call goes on where the first stopped.
# OMNIFLEX_EDGE_DATA names a folder that holds the datasets already.
set -euo pipefail
root="$(cd "$(dirname "$0")/.." && pwd)"
out="$root/profiles/reference"
mkdir -p "$root/build/reference"
cd "$root/build/reference"

profile() {
    omniflex-edge profile --device cpu --out "$out/profile"
}

cortex-m() {
    python "$root/benchmarks/c_library.py" --reference
}

study() {
    local whole=(--dataset={digits,usps,stl10})
    local graph_only=(--dataset={mnist,fashion-mnist,cifar10,cifar100} --model omnivig)
    # Train on every core, and time afterwards on one.
    omniflex-edge study --out study "${whole[@]}" --jobs "$(nproc)" --skip latency
    omniflex-edge study --out study "${graph_only[@]}" --jobs "$(nproc)" --skip latency
    omniflex-edge study --out study "${whole[@]}"
    omniflex-edge study --out study "${graph_only[@]}"
    cp study/*.{html,json,csv,png} "$out/study/"
}

variants_of() {
    local study=(omniflex-edge study --out variants --jobs "$(nproc)" --skip={latency,noise,saliency})
    "${study[@]}" "$@" --fusion weighted --fusion gated
    "${study[@]}" "$@" --window 5 --window 7
    "${study[@]}" "$@" --depth 2
    "${study[@]}" "$@" --matched
}

variants() {
    local digits=(--dataset digits --seeds 0,1,2,3,4,5,6,7,8,9)
    variants_of "${digits[@]}"
    # What a second convolution buys, to judge a second layer by.
    omniflex-edge study --out variants --skip={latency,noise,saliency} "${digits[@]}" \
        --stem 32x3s1,32x3s1
    variants_of --dataset "$(photos)/flowers" --seeds 0,1,2,3,4,5 --backbone mobilenet-v1-0.25:7
    mkdir -p "$out/variants"
    cp variants/{study.html,study.json,variants.csv} "$out/variants/"
}

tokens_of() {
    local study=(omniflex-edge study --out tokens --jobs "$(nproc)" --skip={latency,noise,saliency})
    "${study[@]}" "$@" --keep 64 --keep-by contrast --keep-by grid
    "${study[@]}" "$@" --patch 2 --patch 4 --patch 2,4
    "${study[@]}" "$@" --stem 32x3s2
}

tokens() {
    python - <<'END'
import numpy as np
from omniflex_edge import datasets

data = datasets.load("fashion-mnist")
train, test = data.train[:6000], data.test[:2000]
arrays = {"x_train": train.pixels(), "y_train": train.labels}
np.savez("fashion-mnist-6k.npz", **arrays, x_test=test.pixels(), y_test=test.labels)
END
    tokens_of --dataset usps --epochs 12
    tokens_of --dataset fashion-mnist-6k.npz --size 16x16 --epochs 5
    mkdir -p "$out/tokens"
    cp tokens/{variants.csv,variants-*.png} "$out/tokens/"
}

photos() {
    echo "${OMNIFLEX_EDGE_SHARED:?must name the folder that holds photos/}/photos"
}

fit_one() {
    local name=$1 dataset=$2
    shift 2
    omniflex-edge fit --dataset "$dataset" --max-latency 100ms --out "$name" "$@"
    python "$root/benchmarks/fit_against_stock.py" "$name" --dataset "$dataset"
    mkdir -p "$out/fit/$name"
    cp "$name"/{fit.json,fit.md,fit.png,stock.json} "$out/fit/$name/"
}

fit() {
    local photos
    photos="$(photos)"
    mkdir -p photos
    cp -r --no-preserve=mode "$photos"/{flowers,signs} photos/
    cp -rT photos/flowers photos/flowers-all
    cp -rT --no-preserve=mode "$photos/flowers-more" photos/flowers-all/train
    fit_one flowers photos/flowers --target stm32f446
    fit_one signs photos/signs --target stm32f446
    fit_one flowers-all photos/flowers-all --target stm32h743 --clock 480 --max-ram 64KiB
    fit_one mnist mnist --target nrf52840
    fit_one fashion-mnist fashion-mnist --target nrf52840
}

[ $# -gt 0 ] || set -- profile cortex-m study variants tokens fit
for part in "$@"; do
    case "$part" in
    profile | cortex-m | study | variants | tokens | fit) "$part" ;;
    *) echo "There is no part '$part': choose from profile, cortex-m, study, variants, tokens, fit." >&2 && exit 2 ;;
    esac
done
