// Places mac_array in the bench.sv of a `linear` operation with signed 8-bit codes, and feeds it
// one tile of 4 x 4 results at a time.
logic first = 0, last = 0, y_valid;
logic [31:0] a = 0, b = 0, y;
logic [127:0] biases;
logic [63:0] scales;
logic [23:0] shifts;

mac_array dut (
    .clk, .rst_n(!rst), .first, .last, .a, .b,
    .bias(biases), .scale(scales), .shift(shifts), .y_valid, .y
);

task automatic play_tile(input int top, input int left);
  int row = top, k;
  for (int step = 0; row < top + 4; step++) begin
    first = step == 0;
    last  = step == INPUTS - 1;
    for (int lane = 0; lane < 4; lane++) begin
      k = step - lane;
      a[8*lane+:8] = k >= 0 && k < INPUTS ? x[(top+lane)*INPUTS+k] : 0;
      b[8*lane+:8] = k >= 0 && k < INPUTS ? weight[(left+lane)*INPUTS+k] : 0;
      biases[32*lane+:32] = bias[left+lane];
      scales[16*lane+:16] = multiplier[left+lane];
      shifts[6*lane+:6] = shift[left+lane];
    end
    @(negedge clk);
    if (y_valid) begin
      for (int lane = 0; lane < 4; lane++)
        if (row < ROWS && left + lane < COLUMNS)
          check(row * COLUMNS + left + lane, $signed(y[8*lane+:8]));
      row++;
    end
  end
endtask

initial begin
  @(negedge rst);
  for (int top = 0; top < ROWS; top += 4)
    for (int left = 0; left < COLUMNS; left += 4) play_tile(top, left);
end
