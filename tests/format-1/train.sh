if [ "$1" = broken ]; then echo "out of memory" >&2; exit 3; fi
for step in 30 100; do
  echo "rlsmith score=$(( ($2 - 70) * ($2 - 70) + RLSMITH_SEED % 7 )) step=$step"
  sleep "${PAUSE:-0.02}"
done
