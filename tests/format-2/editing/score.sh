. ./size.sh
echo "rlsmith score=$size"
