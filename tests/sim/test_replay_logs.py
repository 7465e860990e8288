"""The campaign that judges the emulator, on logs whose faults are known."""

import csv

import numpy as np
import pytest

from campaigns.replay_logs import lag_ms, main, read_run, replay

TIMES_S = np.arange(60) * 0.02
GOALS = np.outer(0.1 * np.sin(5 * TIMES_S), np.ones(6)) + np.array([0, 0, 0.5, 0, 0, 0.5])


def save(folder, name, positions):
    folder.mkdir(exist_ok=True)
    with (folder / f"{name}.csv").open("w") as file:
        rows = zip(TIMES_S * 1e6, positions.tolist(), strict=False)
        csv.writer(file).writerows([("timestamp", "positions"), *rows])


@pytest.mark.parametrize("delay_ms", [0, 85, 130, 660])
def test_lag_is_found_between_samples_and_despite_an_offset(delay_ms):
    times_s = np.arange(3000) * 0.02
    readings = 0.8 * np.sin(times_s - delay_ms / 1000) + 3
    assert lag_ms(np.sin(times_s), readings, 0.02) == pytest.approx(delay_ms, abs=8)
    assert lag_ms(times_s * 0, readings, 0.02) is None


def test_it_passes_the_emulators_own_log_and_names_a_joint_that_differs(tmp_path, capsys):
    folder = tmp_path / "run"
    save(folder, "control", GOALS)
    save(folder, "state_motor", GOALS)
    degrees = replay(read_run(folder), 254)
    readings = np.column_stack([np.radians(degrees[:, :5]), (degrees[:, 5] + 10) / 133.9])
    save(folder, "state_motor", readings)
    assert main([str(tmp_path)]) == 0
    assert "with register 41 at 254" in capsys.readouterr().out
    readings[1:, 3] += np.radians(1.2)
    readings[2:, 4] = readings[:-2, 4]
    save(folder, "state_motor", readings)
    assert main([str(tmp_path)]) == 1
    misses = capsys.readouterr().err
    assert "wrist_flex is 1." in misses and "wrist_roll lags" in misses and "shoulder" not in misses


@pytest.mark.parametrize("readings", [None, GOALS[:10], GOALS[:, :5]])
def test_a_run_that_cannot_be_read_is_named(tmp_path, capsys, readings):
    with pytest.raises(SystemExit):
        main([str(tmp_path)])
    assert "has no runs" in capsys.readouterr().err
    save(tmp_path / "run", "control", GOALS)
    if readings is not None:
        save(tmp_path / "run", "state_motor", readings)
    with pytest.raises(SystemExit):
        main([str(tmp_path)])
    assert "cannot read the run run" in capsys.readouterr().err
