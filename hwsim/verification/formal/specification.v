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

// One of the two values `w` of `rotary`, for the pair of channels that holds `even` and `odd`.
module rotary (input `INTEGER even, odd, zero, cos, sin, is_odd, output `INTEGER y);
  assign y = is_odd[0] ? (even - zero) * sin + (odd - zero) * cos
    : (even - zero) * cos - (odd - zero) * sin;
endmodule

// The sum in `rotate`, split by the highest bit of `n`. `lower` and `upper` are the same sum over
// each half of the block, and `m_bit` is that bit of `m`.
module hadamard_halves (input `INTEGER lower, upper, m_bit, output `INTEGER y);
  assign y = m_bit[0] ? lower - upper : lower + upper;
endmodule

// `activation` with a height, up to its multiplier, where `x` lies on a knot.
module odd_function (input `INTEGER x, zero, segments, knot, height, output `INTEGER y);
  wire `INTEGER centred = x - zero;
  wire `INTEGER bump = (centred < 0 ? -centred : centred) >= segments ? 0 : knot;
  assign y = centred >= 0 ? height - bump : bump - height;
endmodule

// The `peak` of `token_range` and of `block_range`, with one more element.
module peak_step (input `INTEGER peak, x, output `INTEGER y);
  wire `INTEGER magnitude = x < 0 ? -x : x;
  assign y = magnitude > peak ? magnitude : peak;
endmodule

module token_step (
  input `INTEGER peak, multiplier, shift, step_bits, output `INTEGER y, output legal
);
  wire `INTEGER wanted = (peak * multiplier >>> shift) + 1;
  wire `INTEGER largest = (128'sd1 << step_bits) - 1;
  assign y = wanted < largest ? wanted : largest;
  assign legal = step_bits >= 8 && step_bits <= 12;
endmodule

// For the magnitude of a code, which has at most 32 digits.
module bit_length (input `INTEGER x, output reg `INTEGER y);
  integer n;
  always @* begin
    y = 0;
    for (n = 0; n < 32; n = n + 1) if (x[n]) y = n + 1;
  end
endmodule

module block_exponent (input `INTEGER peak, highest, out_bits, output `INTEGER y);
  wire `INTEGER of_peak, of_highest;
  bit_length peak_length (peak, of_peak), highest_length (highest, of_highest);
  wire `INTEGER excess = (of_peak < of_highest ? of_peak : of_highest) - (out_bits - 1);
  assign y = excess > 0 ? excess : 0;
endmodule

module block_code (input `INTEGER x, exponent, out_bits, mode, output `INTEGER y, output legal);
  wire `INTEGER rounded;
  round_shift rounding (x, exponent, mode, rounded);
  into_format saturation (rounded, out_bits, 128'sd1, 128'sd0, y, legal);
endmodule
