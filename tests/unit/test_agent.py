"""agent.pyz, and the files that the controller sends along."""

import json
import subprocess
import sys
import zipfile

import jinja2
import pytest

from ansible_collections.dflash.deploy.plugins.module_utils._agent import archive
from ansible_collections.dflash.deploy.plugins.module_utils._core import payload
from ansible_collections.dflash.deploy.plugins.module_utils._core.layout import Layout
from tests.support.playbooks import REPO

READ_WITH_THE_AGENT = """
import json, pathlib, pkgutil, sys
sys.path.insert(0, sys.argv[1])
from dflash_agent._core import payload
from dflash_agent._engines.options import read_options_file
payload.receive(json.loads(pkgutil.get_data("dflash_agent._agent.main", "payload.json")))
print(json.dumps(read_options_file(pathlib.Path(sys.argv[2]))))
"""


def write_agent(layout, version):
    with zipfile.ZipFile(layout.agent, "w") as agent:
        agent.writestr(*(("VERSION", str(version)) if version else ("__main__.py", "")))
    return layout.agent.read_bytes()


@pytest.mark.parametrize(("version", "stays"), [(None, False), (archive.VERSION, False), (archive.VERSION + 1, True)])
def test_another_agent_is_replaced_unless_it_is_newer(tmp_path, version, stays):
    layout = Layout(tmp_path)
    found = write_agent(layout, version)
    assert archive.has_agent(layout) == stays
    archive.install_agent(layout)
    assert (layout.agent.read_bytes() == found, archive.has_agent(layout)) == (stays, True)


def test_it_reads_yaml_on_a_python_with_no_libraries_and_takes_none_from_the_working_folder(tmp_path):
    archive.install_agent(Layout(tmp_path))
    (tmp_path / "c.yaml").write_text("a: &same 1\nb: *same\n")
    (tmp_path / "yaml").mkdir()
    (tmp_path / "yaml/_yaml.py").write_text("raise SystemExit('imported')")
    command = [sys.executable, "-ISc", READ_WITH_THE_AGENT, "agent.pyz", "c.yaml"]
    assert json.loads(subprocess.check_output(command, cwd=tmp_path)) == [["a", "1"], ["b", "1"]]


@pytest.mark.parametrize("path", sorted(REPO.glob("roles/cutover/templates/*")), ids=lambda path: path.name)
def test_a_host_fills_a_template_in_as_jinja_would(path):
    names = ("release", "command", "grace", "instance", "section", "path", "rootless_owner")
    values = {name: f"\\1 {{{{ {name} }}}}" for name in names}
    template = jinja2.Template(path.read_text(), keep_trailing_newline=True, undefined=jinja2.StrictUndefined)
    assert payload.render(path.stem, **values) == template.render(values)
