# Z3 prints "unsat" if no values break the conditions, which proves them.
{
  echo "(declare-const x Int) (declare-const y Int) (declare-const n Int)"
  echo "(define-fun invariant ((x Int) (y Int) (n Int)) Bool"
  cat reply.txt
  echo ")"
  cat conditions.smt2
  echo "(check-sat)"
} | z3 -in
