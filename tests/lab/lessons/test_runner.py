from importlib.resources import files

import pytest
from sessions import DirectSession

import bendlab as bl
from bendlab.lab.lessons.actions import AnswerPrediction, ChangeStep, ShowSolution
from bendlab.lab.lessons.loader import load_builtin_lessons
from bendlab.lab.lessons.markup import TextSpan
from bendlab.lab.lessons.runner import build_step_scene
from bendlab.lab.lessons.validation import open_lesson
from bendlab.lab.state.session_state import Screen


def build_final_card(session):
    """Run the view to completion, and return a card with no pending metrics."""
    for _ in session.generate_frames():
        pass
    card = session.build_card()
    texts = [card.body, card.question, card.explanation, card.task, card.completion_text]
    assert "…" not in [span.text for spans in texts for span in spans or ()]
    return card


def join_spans(spans):
    return "".join(span.text for span in spans)


@pytest.mark.parametrize("key", [key for key in load_builtin_lessons() if key < "30"])
def test_every_step_of_one_layer_lessons_can_be_completed(key):
    lesson = load_builtin_lessons()[key]
    for index, step in enumerate(lesson.steps):
        session = DirectSession(build_step_scene(lesson, index), Screen(32), is_interactive=False)
        card = build_final_card(session)
        assert card.answer is None
        assert card.completion_text is None
        if step.predict:
            session.apply(AnswerPrediction(step.predict.answer))
            assert build_final_card(session).explanation
        if step.task:
            session.apply(ShowSolution())
            assert build_final_card(session).completion_text


@pytest.mark.parametrize("key", load_builtin_lessons())
def test_builtin_lesson_passes_validation(key):
    content = files("bendlab.lab").joinpath(f"lessons/content/{key}.toml").read_bytes()
    assert open_lesson(key, content).lesson.lesson == load_builtin_lessons()[key]


def test_metrics_in_text_are_evaluated():
    session = DirectSession(build_step_scene(load_builtin_lessons()["10-tour"], 2))
    assert "exactly zero: 37.5% of this window" in join_spans(session.build_card().body)


def make_lesson_file(step):
    return f'title = "Mine"\n[[steps]]\nsay = "Hello"\n[[steps]]\n{step}'.encode()


def open_second_step(step, **fields):
    session = DirectSession(open_lesson("mine.toml", make_lesson_file(step)).replace(**fields))
    session.apply(ChangeStep(1))
    return session


def test_markup_nests_in_emphasis_and_ignores_currency():
    spans = open_second_step("say = '$5 or $6: **{void_percent}% of $v$**'").build_card().body
    assert [(span.kind, span.text) for span in spans] == [
        ("text", "$5 or $6: "),
        ("number", "37.5"),
        ("strong", "% of "),
        ("math", "v"),
    ]


def test_double_dollars_are_tex():
    assert open_second_step("say = '$$x^2$$'").build_card().body == [TextSpan("math", "x^2")]


def test_nan_metric_completes_no_task():
    step = 'say = "x"\nset = { mode = "log(-z)" }\ntask = { ask = "?", check = ["image_x != 0"] }'
    assert open_second_step(step).build_card().completion_text is None


def test_hidden_controls_persist_across_steps():
    assert open_second_step('say = "x"', hidden=["views"]).scene.hidden == ("views",)
    assert open_second_step('say = "x"\nset = { hidden = [] }', hidden=["views"]).scene.hidden == ()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (make_lesson_file(r'say = "$\beta$"'), "step 2.*backslash into an escape.*single quotes"),
        (make_lesson_file(r'say = "$\nabla L$"'), "step 2.*backslash into an escape"),
        (make_lesson_file(r'say = "$\sigma$"'), "line 5.*single quotes"),
        (make_lesson_file('say = "**{gradent}**"'), "step 2.*no measure 'gradent'"),
        pytest.param(b'a."=".' * 100_000 + b"a = 1", "nested too deeply", id="long key"),
        pytest.param(b"a = " + b"[" * 100_000, "not a TOML file", id="deep list"),
        (
            make_lesson_file(
                'say = "{loss}"\n[steps.predict]\nask = "?"\nchoices = ["a", "b"]\n'
                'answer = "a"\nthen = { view = "backprop" }'
            ),
            "step 2.*no measure 'loss'",
        ),
        (
            make_lesson_file(
                'say = "x"\ntask = { ask = "?", check = ["void == 1"], solution.v = [1, 1] }'
            ),
            "step 2.*solution does not meet the check 'void == 1'",
        ),
        (b"title = ", "not a TOML file.*end of document"),
        (b'title = "Mine"', "missing required field `steps`"),
        (make_lesson_file('sya = "x"'), "step 2.*unknown field `sya`$"),
        (
            make_lesson_file('say = "x"\ntask = { ask = "?", check = "v_x > 1" }'),
            "step 2.* in `task.check`",
        ),
        (make_lesson_file('say = "{gradient:.1f}"'), "step 2.*no format"),
        (
            make_lesson_file('say = "x"\nset = { learning_rate = 1 }'),
            'mean "training.learning_rate"',
        ),
        (make_lesson_file('say = "{gradent}"'), "step 2.*no measure 'gradent'"),
        (make_lesson_file('say = "x"\nset = { mood = "relu" }'), "step 2.*no field 'mood'"),
        (make_lesson_file('say = "x"\nset = { matrix = [1, 2] }'), "step 2.*matrix"),
        (make_lesson_file('say = "x"\nset = { v = 1979-05-27 }'), "step 2.*v"),
        (
            make_lesson_file('say = "x"\ntask = { ask = "?", check = ["gradient"] }'),
            "step 2.*one comparison",
        ),
        (
            make_lesson_file(
                'say = "x"\npredict = { ask = "?", choices = ["a", "b"], answer = "c" }'
            ),
            "choices",
        ),
    ],
)
def test_invalid_lesson_error_names_the_cause(content, message, tmp_path):
    (tmp_path / "mine.toml").write_bytes(content)
    with pytest.raises(bl.InputError, match=f"mine.toml.*{message}"):
        bl.load(tmp_path / "mine.toml")


def test_task_starts_from_the_scene_after_then():
    session = open_second_step(
        'say = "x"\nset = { mode = "linear" }\n'
        'predict = { ask = "?", choices = ["a", "b"], answer = "a", then = { mode = "relu" } }\n'
        'task = { ask = "?", check = ["void == 1"], done = "Yes", solution = { v = [-1, -1] } }'
    )
    assert session.build_card().task is None
    session.apply(AnswerPrediction("b"))
    card = session.build_card()
    assert card.task
    assert card.completion_text is None
    session.apply(ShowSolution())
    card = session.build_card()
    assert (join_spans(card.completion_text), card.choice) == ("Yes", "b")


@pytest.mark.parametrize("then", ['mode = "leaky_relu"', 'view = "train"'])
def test_solution_that_is_valid_only_before_then_completes_its_task(then):
    session = open_second_step(
        'say = "x"\nset = { mode = "relu", v = [-1, -1] }\n'
        f'predict = {{ ask = "?", choices = ["a", "b"], answer = "a", then = {{ {then} }} }}\n'
        'task = { ask = "{void}", check = ["void > 0.5"], done = "Yes", solution.v = [-2, -2] }'
    )
    session.apply(AnswerPrediction("a"))
    assert session.build_card().completion_text is None
    session.apply(ShowSolution())
    assert (join_spans(session.build_card().completion_text), session.scene.v) == ("Yes", (-2, -2))


def test_solution_that_fails_before_and_after_then_is_refused():
    with pytest.raises(bl.InputError, match=r"step 2.*does not meet the check"):
        open_second_step(
            'say = "x"\n'
            'predict = { ask = "?", choices = ["a", "b"], answer = "a", then.mode = "gelu" }\n'
            'task = { ask = "?", check = ["void > 0.5"], solution.v = [2, 2] }'
        )
