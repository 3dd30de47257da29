// Prints the module's truth table, which is compared with the right one outside the sandbox.
module bench;
  reg a, b, c;
  wire y;
  integer row;
  top tested(.a(a), .b(b), .c(c), .y(y));
  initial
    for (row = 0; row < 8; row = row + 1) begin
      {a, b, c} = row;
      #1 $write("%b", y);
    end
endmodule
