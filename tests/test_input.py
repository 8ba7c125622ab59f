"""Files as people type them, and the messages for bad input."""

import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pytest

import jaxchaos as jc
from jaxchaos import configfile
from jaxchaos.cli import main
from jaxchaos.config import Config
from jaxchaos.engine import alone
from jaxchaos.experiments import presets

CLEAN = """seeds = 5000
steps = 100000
[agent]
name = "lstm-td3"
noise = 1.0
[env]
name = "gymnax:Pendulum-v1"
[grid]
"agent.hidden" = [8]
"sensors.missing.2" = [0.0, 0.5, 1.0]
"""


def tables_of(path, content, changes=()):
    path.write_bytes(content.encode())
    return Config.read(configfile.overridden(presets.resolve(path), list(changes))).tables()


@pytest.mark.parametrize(
    ("clean", "typed"),
    [
        ("seeds", "\ufeffseeds"),
        ("\n", "\r\n"),
        ("100000", "1e5"),
        ("5000", "5000.0"),
        ("noise = 1.0", "noise = 1"),
        ('"agent.hidden"', "agent.hidden"),
        ('"sensors.missing.2"', "sensors.missing.2"),
        ("lstm-td3", "LSTM_TD3"),
        ("gymnax:Pendulum-v1", "GYMNAX:pendulum-V1"),
        ("[8]", "8"),
        ("[agent]\nname", "[Agent]\nName"),
        ("agent.hidden", "Agent.HIDDEN"),
        ("[0.0, 0.5, 1.0]", "{ from = 0, to = 1, count = 3 }"),
    ],
)
def test_a_typed_file_equals_the_clean_one(tmp_path, clean, typed):
    assert repr(tables_of(tmp_path / "my sweep.toml", CLEAN.replace(clean, typed))) == repr(
        tables_of(tmp_path / "clean.toml", CLEAN)
    )


@pytest.mark.parametrize(
    ("clean", "typed", "message"),
    [
        ("noise = 1.0", "noise = 0,5", "decimals with a point"),
        ("noise = 1.0", 'noise = "0,5"', "decimals with a point"),
        ("noise = 1.0", "nois = 1.0", "did you mean 'agent.noise'"),
        ("noise = 1.0", "noise = nan", "agent.noise must be finite"),
        ("noise = 1.0", "noise = true", "agent.noise must be a number"),
        ("noise = 1.0", "noise = [1, 2]", "agent.noise must be a number"),
        ("noise = 1.0", "discount = 1.5", "agent.discount must be at most 1"),
        ("noise = 1.0", "noise = 1.0\nNoise = 2.0", "given twice"),
        ("noise = 1.0", "buffer_size = 5", "must be more than agent.history"),
        ("lstm-td3", "lstm-td4", "did you mean 'lstm-td3'"),
        ('"lstm-td3"', "lstm-td3", "Put text in quotes"),
        ("Pendulum-v1", "CartPole-v1", "discrete actions"),
        ("[8]", "[]", "no values for agent.hidden"),
        ("[8]", "[8, 8.0]", "repeats 8"),
        ("[8]", "[8.5]", "whole number"),
        ("[8]", '{ from = 0, to = 8, count = 2, scale = "log" }', "must be above 0"),
        ("missing.2", "missing.3", "names no value"),
        ("[0.0, 0.5, 1.0]", "[0, 1.5]", "at most 1"),
        ("[grid]", "[sensors]\nmissing = [0.1, 0.2]\n[grid]", "has 2 numbers"),
        ("[grid]", "[sensors]\nburst = 0.5\n[grid]", "0, or at least 1"),
        ("[grid]", "[demonstrations]\n[grid]", "does not imitate"),
        ("steps = 100000", "", "no budget"),
        ("100000", "1e10", "steps must be at most"),
        ("5000", "0", "seeds must be at least 1"),
        ("seeds", "seed", "did you mean 'seeds'"),
        ("seeds = 5000", "seeds = 1e12", "does not fit"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(tmp_path, capsys, clean, typed, message):
    (tmp_path / "sweep.toml").write_text(
        CLEAN.replace("5000", "2" if "5000" not in clean else "5000").replace(clean, typed)
    )
    assert main(["run", str(tmp_path / "sweep.toml"), "--out", str(tmp_path / "run")]) == 2
    printed = capsys.readouterr()
    assert message in printed.err
    assert not printed.out
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "refractorines"], "did you mean 'refractoriness'"),
        (["run", "absent.toml"], "cannot read absent.toml"),
        (["run", "refractoriness", "--set", "seeds"], "KEY=VALUE"),
        (["run", "acla-quick", "--set", "agent.alpha=2"], "in the sweep hold"),
        (["shwo"], "did you mean 'show'"),
        (["show", "absent"], "does not exist"),
        (["bench", "td4"], "did you mean 'td3'"),
    ],
)
def test_bad_commands(capsys, arguments, message):
    assert main(arguments) == 2
    assert message in capsys.readouterr().err


def test_set(tmp_path):
    changes = [
        "seeds=1e3",
        "agent.hidden=16",
        "Agent.See-Mask=True",
        'grid."agent.actor_rate"={from=1e-4,to=1e-2,count=3,scale="log"}',
        "agent.noise=.25",
    ]
    found = tables_of(tmp_path / "sweep.toml", CLEAN, changes)
    assert (found["seeds"], found["agent"]["see_mask"], found["agent"]["noise"]) == (1000, True, 0.25)
    assert (found["grid"]["agent.hidden"], found["grid"]["agent.actor_rate"]) == ([16], [1e-4, 1e-3, 1e-2])


def test_a_study_merges_tables_however_they_are_spelt():
    shared = {
        "agent": {"Hidden": 3},
        "grid": {"env": {"power": [1, 2]}},
        "sensors": {"missing": 0.5, "noise": 1},
    }
    own = {"agent": "td3", "grid": {"env": {"gravity": [3]}}, "Sensors": {"Noise": 0.1}}
    assert configfile.parts(shared | {"sweeps": {"a": own}})["a"] == {
        "agent": {"Hidden": 3, "name": "td3"},
        "grid": {"env.power": [1, 2], "env.gravity": [3]},
        "sensors": {"missing": 0.5, "noise": 0.1},
    }


def test_set_reaches_one_sweep_of_a_study_or_all():
    sweeps = configfile.overridden(presets.resolve("acla-quick"), ["seeds=7", "sweeps.acla.agent.alpha=2"])[
        "sweeps"
    ]
    assert {each["seeds"] for each in sweeps.values()} == {7}
    assert [name for name, each in sweeps.items() if "alpha" in each["agent"]] == ["acla"]


@pytest.mark.parametrize("values", [(0.3, 2), np.array([0.3, 2]), np.float32([0.3, 2]), jnp.array([0.3, 2])])
def test_any_sequence_serves_as_grid_values(values):
    grid = {"agent.recurrent_range": values, "agent.hidden": range(4, 6)}
    config = Config.read({"agent": "chaotic", "env": "goal-reaching", "episodes": np.int64(1), "grid": grid})
    assert config.grid == {"agent.recurrent_range": [0.3, 2.0], "agent.hidden": [4, 5]}


def test_a_list_in_a_grid_is_one_point():
    config = Config.read(
        {
            "agent": "hold",
            "env": "mountain-car",
            "grid": {"sensors.missing.0": [0.9], "sensors.missing": [[0.1, 0.5]]},
        }
    )
    assert config.lanes == 1
    np.testing.assert_allclose(
        config.at({"sensors.missing.0": 0.9, "sensors.missing": [0.1, 0.5]})[1].sensors.missing, [0.9, 0.5]
    )


def test_an_object_s_fields_are_checked_too():
    with pytest.raises(jc.ConfigError, match=r"agent\.discount must be finite"):
        jc.sweep(jc.ChaoticActorCritic(discount=float("nan")), jc.GoalReaching(), episodes=1)


def test_the_commands_as_a_user_runs_them(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("COLUMNS", "100")
    quick = ["run", "Refractoriness_Quick", "--out", "~/my run", "--set", "seeds=2", "--set", "episodes=100"]
    assert main([*quick, "--dry-run"]) == 0
    assert "8 lanes" in capsys.readouterr().out
    assert not list(tmp_path.iterdir())
    assert main(quick) == 0
    printed = capsys.readouterr()
    assert "%|" not in printed.err  # No progress bar in a log.
    assert {path.name for path in (tmp_path / "my run/figures").iterdir()} >= {"curves.png", "success.pdf"}
    # These answer at once because they import none of the slow libraries.
    script = "import sys; from jaxchaos.cli import main; main(['show', '~/my run']); main(['list']); "
    script += "assert not {'jax', 'matplotlib', 'xarray', 'scipy'} & set(sys.modules)"
    shown = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert shown.startswith(printed.out)
    assert all(name in shown for name in presets.PRESETS)


def test_a_closed_pipe_costs_no_figures(tmp_path):
    command = [sys.executable, "-m", "jaxchaos", "run", "refractoriness-quick", "--out", tmp_path]
    with subprocess.Popen(
        [*command, "--set=seeds=2", "--set=episodes=100"], stdout=subprocess.PIPE
    ) as process:
        process.stdout.close()
    assert process.returncode == 0 and (tmp_path / "figures/curves.png").exists()


def test_bench_times_only_the_program_that_it_has_compiled(capsys, monkeypatch):
    families, work = [], alone.work

    def watched(jobs, crew):
        work((families.append(job.family) or job for job in jobs), crew)

    monkeypatch.setattr(alone, "work", watched)
    assert main(["bench", "chaotic", "--seconds", "0.2", "--lanes", "2"]) == 0
    assert len(families) >= 4 and len(set(families)) == 1
    agent, lanes, rate, other = capsys.readouterr().out.splitlines()[-1].split()
    assert (agent, lanes) == ("chaotic", "2")
    assert int(rate.replace(",", "")) > 0 and float(other) > 0
