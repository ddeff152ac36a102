// Arrays of 3 x 2 multipliers in the styles that people write, with 6-bit operands.

// Weights shift in from the top. Activations, partial sums and results are skewed.
module systolic #(parameter R = 3, C = 2) (
    input clock, nreset, load,
    input [6*C-1:0] w, input [6*R-1:0] x, input [24*C-1:0] above, output [24*C-1:0] below
);
  reg signed [5:0] held[R*C], passed[R*C];
  reg signed [23:0] sum[R*C];
  for (genvar k = 0; k < R; k++) for (genvar j = 0; j < C; j++) begin
    wire signed [5:0] left = j == 0 ? x[6*k+:6] : passed[k*C+j-(j>0)];
    wire signed [23:0] up = k == 0 ? above[24*j+:24] : sum[(k-(k>0))*C+j];
    always @(posedge clock) begin
      if (load) held[k*C+j] <= k == 0 ? w[6*j+:6] : held[(k-(k>0))*C+j];
      passed[k*C+j] <= #1 left;
      sum[k*C+j] <= nreset ? up + left * held[k*C+j] : 0;
    end
    if (k == R - 1) assign below[24*j+:24] = sum[k*C+j];
  end
endmodule

// Valid and ready on every side. Lane 0 is highest, and the activations are unsigned.
module streaming (
    input clk, rst, x_valid, x_last, y_ready, output x_ready, output reg y_valid,
    input [17:0] x, input [35:0] w, output reg [63:0] y
);
  parameter FAULT = "none";
  reg signed [19:0] sum[2], next;
  assign x_ready = !y_valid || y_ready;
  always @(posedge clk) begin
    if (y_ready || FAULT == "drops") y_valid <= 0;
    if (x_ready && x_valid) for (int j = 0; j < 2; j++) begin
      next = sum[j];
      for (int k = 0; k < 3; k++)
        next += $signed({1'b0, x[6*(2-k)+:6]}) * $signed(w[6*(5-3*j-k)+:6]);
      sum[j] <= x_last ? 0 : next;
      if (x_last) y[32*(1-j)+:32] <= {12'hA5A, next};
      if (x_last) y_valid <= 1;
    end
    if (rst) y_valid <= 0;
    if (rst && (FAULT != "keeps" || sum[0] === 'x)) for (int j = 0; j < 2; j++) sum[j] <= 0;
  end
endmodule

// Started, told its length, and read out a column at a time, last first, once it is done.
module counted (
    input clk, rst, start, enable, shift_out, input [1:0] mode, input [3:0] steps,
    input signed [5:0] a0, a1, a2, b0, b1, output done, output [47:0] c
);
  reg signed [15:0] sum[6];
  reg [3:0] taken;
  assign done = taken == steps && mode == 2, c = {sum[5], sum[4], sum[3]};
  always @(posedge clk)
    if (rst || start) begin
      taken <= 0;
      for (int n = 0; n < 6; n++) sum[n] <= 0;
    end else if (enable) begin
      taken <= taken + 1;
      for (int n = 0; n < 6; n++)
        sum[n] <= sum[n] + (n % 3 == 0 ? a0 : n % 3 == 1 ? a1 : a2) * (n < 3 ? b0 : b1);
    end else if (shift_out) for (int n = 3; n < 6; n++) sum[n] <= sum[n-3];
endmodule

// Weights are written by address and then swapped in. Two rows of sums stay in the array.
module buffered (
    input clk, write, swap, valid, first, row, input [2:0] address,
    input [5:0] w, input [17:0] x, output reg [47:0] y
);
  reg signed [5:0] spare[6], held[6];
  reg signed [23:0] sum[4], next;
  always @(posedge clk) begin
    if (write) spare[address] <= w;
    if (swap) for (int n = 0; n < 6; n++) held[n] <= spare[n];
    if (valid) for (int j = 0; j < 2; j++) begin
      next = first ? 0 : sum[2*row+j];
      for (int k = 0; k < 3; k++) next += $signed(x[6*k+:6]) * held[2*k+j];
      sum[2*row+j] <= next;
      y[24*j+:24] <= next;
    end
  end
endmodule

// No clock: a tile times a row, plus a bias, rounded by a fixed shift.
module combinational #(parameter SHIFT = 0) (
    input [23:0] x, input [35:0] w, input [23:0] bias, output logic [15:0] y
);
  int sum;
  always @* for (int j = 0; j < 2; j++) begin
    sum = $signed(bias[12*j+:12]);
    for (int k = 0; k < 3; k++) sum += $signed(x[8*k+:8]) * $signed(w[6*(2*k+j)+:6]);
    sum = (sum + (1 << SHIFT >> 1)) >>> SHIFT;
    y[8*j+:8] = sum > 127 ? 127 : sum < -128 ? -128 : sum;
  end
endmodule

// Every lane has its own handshake, and the three lanes of a beat are taken in turn.
module per_lane #(parameter ALWAYS_VALID = 0) (
    input clk, rst, r0, r1_n, input [2:0] x_valid, output x_ready0, output [1:0] x_ready12,
    input [17:0] x, input [35:0] w, output reg signed [15:0] y0, y1, output reg v0, output v1_n
);
  reg [1:0] turn;
  reg v1;
  wire [2:0] ready = v0 || v1 ? 0 : 1 << turn;
  wire signed [5:0] code = x[6*turn+:6];
  assign {x_ready12, x_ready0} = ready, v1_n = !(v1 || ALWAYS_VALID);
  always @(posedge clk) begin
    if (r0) v0 <= 0;
    if (!r1_n) v1 <= 0;
    // It waits for ever if a lane that it has taken stays valid.
    if (ready && x_valid == 3'(7 << turn)) begin
      y0 <= (turn ? y0 : 16'sd0) + code * $signed(w[12*turn+:6]);
      y1 <= (turn ? y1 : 16'sd0) + code * $signed(w[12*turn+6+:6]);
      turn <= turn == 2 ? 0 : turn + 1;
      if (turn == 2) {v0, v1} <= 3;
    end
    if (rst) {turn, v0, v1} <= 0;
  end
endmodule
