// An output-stationary systolic array: element (i, j) sums a[i] * b[j] over the steps of a job.
// Lane n of `a` and of `b` must arrive n cycles late. `first` and `last` come with lane 0.
// When the last step has crossed the array, the rows leave through the requantizers, one a cycle.
// `mac` and `requantizer` are in faulty.v, or in mended.v.
module mac_array #(
    parameter ROWS = 4,
    parameter COLUMNS = 4
) (
    input                       clk,
    input                       rst_n,
    input                       first,
    input                       last,
    input      [    8*ROWS-1:0] a,
    input      [ 8*COLUMNS-1:0] b,
    input      [32*COLUMNS-1:0] bias,
    input      [16*COLUMNS-1:0] scale,
    input      [ 6*COLUMNS-1:0] shift,
    output reg                  y_valid,
    output reg [ 8*COLUMNS-1:0] y
);
  localparam DEPTH = ROWS + COLUMNS;

  // Bit n is the flag of n cycles ago.
  reg  [DEPTH-1:0] first_was, last_was;
  wire [  DEPTH:0] first_at = {first_was, first}, last_at = {last_was, last};

  wire [ 7:0] a_at[0:ROWS*(COLUMNS+1)-1];
  wire [ 7:0] b_at[0:(ROWS+1)*COLUMNS-1];
  wire [31:0] sum [0:ROWS*COLUMNS-1];
  wire [8*COLUMNS-1:0] codes;

  // Row i is whole COLUMNS + i cycles after the last step.
  wire leaving = |last_at[DEPTH-1:COLUMNS];
  reg [$clog2(ROWS+1)-1:0] row;

  genvar i, j;
  generate
    for (i = 0; i < ROWS; i = i + 1) begin : rows
      assign a_at[i*(COLUMNS+1)] = a[8*i+:8];
      for (j = 0; j < COLUMNS; j = j + 1) begin : columns
        mac element (
            .clk  (clk),
            .first(first_at[i+j]),
            .a    (a_at[i*(COLUMNS+1)+j]),
            .b    (b_at[i*COLUMNS+j]),
            .a_out(a_at[i*(COLUMNS+1)+j+1]),
            .b_out(b_at[(i+1)*COLUMNS+j]),
            .sum  (sum[i*COLUMNS+j])
        );
      end
    end
    for (j = 0; j < COLUMNS; j = j + 1) begin : edges
      assign b_at[j] = b[8*j+:8];
      requantizer narrow (
          .sum  (sum[row*COLUMNS+j]),
          .bias (bias[32*j+:32]),
          .scale(scale[16*j+:16]),
          .shift(shift[6*j+:6]),
          .code (codes[8*j+:8])
      );
    end
  endgenerate

  always @(posedge clk) begin
    first_was <= rst_n ? first_at[DEPTH-1:0] : 0;
    last_was <= rst_n ? last_at[DEPTH-1:0] : 0;
    row <= rst_n && leaving && row != ROWS - 1 ? row + 1 : 0;
    y_valid <= rst_n && leaving;
    y <= codes;
  end
endmodule
