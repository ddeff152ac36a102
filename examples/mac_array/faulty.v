// The arithmetic of array.v, with two faults for hwsim to find.

module mac (
    input                    clk,
    input                    first,
    input  signed     [ 7:0] a, b,
    output reg signed [ 7:0] a_out, b_out,
    output signed     [31:0] sum
);
  reg signed [19:0] total;
  assign sum = total;

  always @(posedge clk) begin
    total <= (first ? 0 : total) + a * b;
    a_out <= a;
    b_out <= b;
  end
endmodule

module requantizer (
    input signed [31:0] sum, bias,
    input        [15:0] scale,
    input        [ 5:0] shift,
    output       [ 7:0] code
);
  wire signed [63:0] wide = (sum + bias) * $signed({1'b0, scale});
  wire signed [63:0] scaled = wide >>> shift;
  assign code = scaled > 127 ? 127 : scaled < -128 ? -128 : scaled[7:0];
endmodule
