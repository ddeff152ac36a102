"""The SoC example's verdicts and layouts. `make soc` runs the system itself."""

import struct
import subprocess
from pathlib import Path

import pytest

import hwsim
from examples.litex_soc import tables
from examples.litex_soc.dram_contents import bank_files
from examples.litex_soc.protocol import Reply, Request, pack_requests, read_replies
from examples.litex_soc.steps import Failure, printing_to_stderr
from examples.litex_soc.timing import clock_rates

DESIGN = Path(tables.__file__).with_name("design.toml")
START, END = "self-test passed", "finished: ok"
ANSWER = "tokens: 7 0; accelerator cycles: 100; system cycles: 120; interrupts: 3"


def test_requests_lie_back_to_back_and_end_with_an_empty_one():
    packed = pack_requests([Request([5, 6], most=9), Request([7], most=1)])
    assert struct.unpack("<9I", packed) == (9, 2, 5, 6, 1, 1, 7, 0, 0)


def test_requests_may_not_run_into_the_image():
    with pytest.raises(hwsim.InputError, match="split it"):
        pack_requests([Request([1] * (1 << 18), most=1)])


def test_a_faultless_run_is_read():
    assert read_replies([START, ANSWER, END], [[7, 0]]) == [Reply([7, 0], 100, 120, 3)]


@pytest.mark.parametrize(
    ("console", "complaint"),
    [
        ([START, ANSWER.replace("7", "8"), END], r"gave \[8, 0\], and the golden model \[7, 0\]"),
        ([START, ANSWER.replace("interrupts: 3", "interrupts: 0"), END], "fewer interrupts"),
        ([START, "[0000000851565936ps] RD->RD violation on bank 3", ANSWER, END], "violation"),
        ([START, "failed: the answer is wrong"], "the answer is wrong"),
        ([START, END], "answered 0 of 1"),
        ([START, ANSWER], "to its end"),
        ([ANSWER, END], "from its self-test"),
        ([], "from its self-test"),
    ],
)
def test_any_other_run_fails(console, complaint):
    with pytest.raises(Failure, match=complaint):
        read_replies(console, [[7, 0]])


def test_pages_go_round_the_banks():
    page = 2048
    files = bank_files({0: b"\x01\x02" + bytes(14) + b"\x03", 9 * page: b"\xff"})
    assert files == ["@0 201\n@2 3\n", "@100 ff\n", *[""] * 6]


def report(**clocks):
    rates = {name: {"constraint": low, "achieved": high} for name, (low, high) in clocks.items()}
    return {"fmax": rates}


def test_clocks_that_meet_timing_are_reported():
    assert clock_rates(report(sys=(60.002, 71.234)), 60) == {
        "sys": {"required_mhz": 60.0, "achieved_mhz": 71.23}
    }


@pytest.mark.parametrize(
    ("clocks", "complaint"),
    [
        (report(sys=(60, 59.999)), "the clock sys reaches"),
        (report(sys=(60, 70), por=(100, 90)), "the clock por reaches"),
        (report(sys=(12, 70)), "no clock against 60 MHz"),
    ],
)
def test_a_slow_or_unconstrained_clock_fails(clocks, complaint):
    with pytest.raises(Failure, match=complaint):
        clock_rates(clocks, 60)


def test_tokens_a_second_count_the_firmware_too():
    line = {"input_tokens": 3, "output_tokens": 2, "interrupts": 3, "estimated_cycles": 400_000}
    line |= {"accelerator_cycles": 420_000, "system_cycles": 500_000}
    run = {"clock_mhz": 50, "read_latency_cycles": {"least": 1, "mean": 2}, "lines": [line] * 2}
    assert "| All | 6 | 4 | 800,000 | 840,000 | +5.0% | 1,000,000 | 200 |" in tables.run_table(run)


def test_the_part_has_the_peak_rate_of_the_designs_clock():
    machine = hwsim.load_design(DESIGN).machine
    # The PHY runs 16 pins at four times the system's clock.
    peak = machine.dram_part.bandwidth.peak_gb_per_second
    assert peak == pytest.approx(8 * machine.clock_mhz / 1000)


def test_what_a_librarys_programs_print_stays_out_of_the_results(capfd):
    with printing_to_stderr():
        subprocess.run(["echo", "compiling"], check=True)
    subprocess.run(["echo", "the table"], check=True)
    assert capfd.readouterr() == ("the table\n", "compiling\n")
