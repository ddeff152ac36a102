// docs/numerics.md as Verilog, for the proofs. It shares nothing with the generators, and is not
// meant to be built: every number is a plain integer, so wide that nothing here can overflow.
// `legal` says whether a valid checkpoint could give these inputs.

`define INTEGER signed [127:0]

// `mode` counts the rows of the table of rounding modes, from 0.
module round_shift (input `INTEGER x, s, mode, output `INTEGER y);
  wire `INTEGER unit = 128'sd1 << s;
  wire `INTEGER below = x >>> s;
  wire `INTEGER above = below + 1;
  wire `INTEGER remainder = x & ~(-128'sd1 << s);
  wire exact = remainder == 0;
  wire tie = remainder << 1 == unit;
  wire `INTEGER nearest = remainder << 1 < unit ? below : above;
  assign y = exact ? below
    : mode == 0 ? (tie ? above : nearest)
    : mode == 1 ? (tie ? (below[0] ? above : below) : nearest)
    : mode == 2 ? (tie ? (x < 0 ? below : above) : nearest)
    : mode == 3 ? below
    : (x < 0 ? above : below);
endmodule

// saturate(x + out.zero, out). The widest format is that of the logits: signed, of 32 bits.
module into_format (
  input `INTEGER x, out_bits, out_signed, out_zero, output `INTEGER code, output legal
);
  wire `INTEGER codes = 128'sd1 << out_bits;
  wire `INTEGER lowest = out_signed ? -(codes >>> 1) : 0;
  wire `INTEGER highest = lowest + codes - 1;
  wire `INTEGER moved = x + out_zero;
  assign code = moved < lowest ? lowest : moved > highest ? highest : moved;
  assign legal = out_bits >= 2 && out_bits <= (out_signed ? 32 : 31)
    && lowest <= out_zero && out_zero <= highest;
endmodule

module intermediate (input `INTEGER x, output fits);
  assign fits = -(128'sd1 << 62) <= x && x < (128'sd1 << 62);
endmodule

// One more term of the sum in `linear`.
module mac_step (input `INTEGER sum, x, x_zero, weight, weight_zero, output `INTEGER y);
  assign y = sum + (x - x_zero) * (weight - weight_zero);
endmodule

// Several more terms, whose operands share their blocks and whose codes give the sum `part`. A scale
// that the format lacks is a multiplier of 1, or an exponent of 0.
module scaled_step (input `INTEGER sum, part, x_exponent, multiplier, exponent, output `INTEGER y);
  assign y = sum + (part * multiplier <<< x_exponent + exponent);
endmodule

module wrap (input `INTEGER x, bits, output `INTEGER y, output legal);
  wire `INTEGER high_bits = -128'sd1 << bits;
  assign y = x & (128'sd1 << bits - 1) ? x | high_bits : x & ~high_bits;
  assign legal = bits >= 1;
endmodule

module requantize (
  input `INTEGER value, row_multiplier, row_shift, bias, multiplier, shift,
  input `INTEGER out_bits, out_signed, out_zero, mode,
  output `INTEGER y, output legal
);
  wire `INTEGER scaled = value * row_multiplier;
  wire `INTEGER biased = scaled + bias;
  wire `INTEGER wide = biased * multiplier;
  wire `INTEGER rounded;
  wire [3:0] conditions;
  intermediate scaled_fits (scaled, conditions[0]), biased_fits (biased, conditions[1]);
  intermediate wide_fits (wide, conditions[2]);
  round_shift rounding (wide, shift + row_shift, mode, rounded);
  into_format saturation (rounded, out_bits, out_signed, out_zero, y, conditions[3]);
  assign legal = &conditions;
endmodule

module add (
  input `INTEGER a, a_zero, left_shift, b, b_zero, right_shift, shift,
  input `INTEGER out_bits, out_signed, out_zero, mode,
  output `INTEGER y, output legal
);
  wire `INTEGER left = (a - a_zero) <<< left_shift;
  wire `INTEGER right = (b - b_zero) <<< right_shift;
  wire `INTEGER sum = left + right;
  wire `INTEGER rounded;
  wire [3:0] conditions;
  intermediate left_fits (left, conditions[0]), right_fits (right, conditions[1]);
  intermediate sum_fits (sum, conditions[2]);
  round_shift rounding (sum, shift, mode, rounded);
  into_format saturation (rounded, out_bits, out_signed, out_zero, y, conditions[3]);
  assign legal = &conditions;
endmodule
