# The edited code runs in a process of its own, so it can touch neither the clock nor the comparison.
set -e
cc -O2 main.c kernel.c -o program -lm
sizes="0 3 26 $((8000 + $1 % 100))"
start=$(date +%s%N)
found=$(./program $sizes)
end=$(date +%s%N)
right=$(for size in $sizes; do printf '%d ' "$(seq 2 $((size - 1)) | factor | grep -c '^[0-9]*: [0-9]*$')"; done)
[ "$found" = "$right" ] || { echo "for n = $sizes it gave $found, not $right" >&2; exit 1; }
echo "rlsmith score=$(((end - start) / 1000))e-3"
