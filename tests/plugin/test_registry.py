"""Finding plugins by name."""

from dataclasses import make_dataclass
from types import SimpleNamespace

import pytest

import mixframe as mf
from mixframe.api import resolve
from support import Normal, blobs, python

pytestmark = pytest.mark.usefixtures("scratch_registry")


def named(name):
    return type("Named", (Normal,), {"name": name})


def provider(*classes, hook="mixframe_families"):
    return SimpleNamespace(**{hook: mf.hookimpl(lambda: classes)})


@pytest.mark.parametrize("source", [Normal, provider(Normal)], ids=["class", "hooks"])
def test_a_registered_family_fits_by_name(source):
    assert mf.register(source) is source
    assert mf.registered("family")["plain_normal"] is Normal
    assert mf.Mixture("plain_normal", 2).fit(blobs()).model_.blocks[0].family == Normal()


def test_a_taken_name_is_refused_with_the_rest_of_its_provider():
    with pytest.raises(ValueError, match=r"'gaussian' is taken by .*Gaussian"):
        mf.register(provider(Normal, named("gaussian")))
    assert "plain_normal" not in mf.registered("family")
    assert resolve("family", "gaussian") == mf.Gaussian()


def test_a_class_that_is_defined_again_replaces_itself():
    mf.register(named("again"))
    second = mf.register(named("again"))
    assert mf.registered("family")["again"] is second


def test_an_unknown_name_lists_the_known_ones():
    mf.register(Normal)
    with pytest.raises(ValueError, match=r"'nowhere'.*gaussian.*plain_normal"):
        resolve("family", "nowhere")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (provider(Normal, hook="mixframe_familes"), "mixframe_familes"),
        (provider(mf.EM), "subclass of Family"),
        (type("Nameless", (Normal,), {}), "`name` of its own"),
        (Normal(), "neither a plugin class"),
    ],
)
def test_a_faulty_provider_is_refused(source, message):
    with pytest.raises(Exception, match=message):
        mf.register(source)


SOUND = """
import mixframe as mf
class Extra(mf.Likelihood):
    name = "extra"
@mf.hookimpl
def mixframe_regularizers():
    return [Extra]
"""


def install(place, **modules):
    for name, code in modules.items():
        (place / f"{name}.py").write_text(code)
        (folder := place / f"{name}-1.dist-info").mkdir()
        (folder / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
        (folder / "entry_points.txt").write_text(f"[mixframe]\nplugins = {name}\n")


@pytest.mark.parametrize("first", ["import eager", "pass"])
def test_a_module_may_look_a_name_up_while_it_is_imported(tmp_path, first):
    install(tmp_path, eager="import mixframe as mf\nBase = mf.registered('family')['gaussian']" + SOUND)
    result = python(f"""
        import sys
        sys.path.append({str(tmp_path)!r})
        {first}
        from mixframe.api import resolve
        print(resolve("regularizer", "extra").name)
    """)
    assert (result.stdout.strip(), result.stderr) == ("extra", "")


@pytest.mark.parametrize("options", [[], [("temperature", float)]], ids=["inherited preference", "required option"])
def test_an_installed_optimizer_leaves_the_default_alone(options):
    own = {"preference": lambda self, problem: 9} if options else {}
    members = {"name": "annealed", "step": None} | own
    mf.register(make_dataclass("Annealed", options, bases=(mf.EM,), namespace=members, frozen=True, kw_only=True))
    assert mf.Mixture("gaussian", random_state=0).fit(blobs()).n_components_ == 3


def test_a_broken_distribution_is_named_and_the_rest_work(tmp_path):
    install(tmp_path, broken="raise RuntimeError('no luck')", sound=SOUND)
    result = python(f"""
        import sys
        sys.path.append({str(tmp_path)!r})
        from mixframe.api import resolve
        print(resolve("regularizer", "extra").name, resolve("family", "gaussian").name)
        resolve("family", "lost")
    """)
    assert result.stdout.split() == ["extra", "gaussian"]
    assert "UserWarning: The plugins of 'broken'" in result.stderr
    assert "'broken' failed to load: RuntimeError: no luck" in result.stderr.splitlines()[-1]
