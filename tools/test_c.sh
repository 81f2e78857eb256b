#!/usr/bin/env bash
# Builds the C library, checks that its header is current, and runs C and C++ programs against it.
set -euo pipefail
cd "$(dirname "$0")/.."

# Naming both packages shares the library's build with the command's.
cargo build --release -p ctmc -p ctmc-c
cbindgen --quiet bindings/c | diff bindings/c/include/ctmc.h - ||
    { echo "run: cbindgen bindings/c -o bindings/c/include/ctmc.h" >&2; exit 1; }

built=$PWD/target/release
flags=(-O1 -Wall -Wextra -Wpedantic -Werror -I bindings/c/include)
shared=(-L "$built" -lctmc "-Wl,-rpath,$built")
cc -std=c99 "${flags[@]}" bindings/c/examples/repair.c "${shared[@]}" -o "$built/c-repair"
cc -std=c11 "${flags[@]}" bindings/c/examples/small_chain.c "$built/libctmc.a" -lm -lpthread -ldl -o "$built/c-small-chain"
c++ -std=c++11 "${flags[@]}" bindings/c/tests/interface.cpp "${shared[@]}" -o "$built/c-interface"
for program in c-repair c-small-chain c-interface; do
    "$built/$program"
done
