import json

import pytest
import yaml

from dunnage.manifests import read, yaml_stream
from dunnage.manifests.load import load
from dunnage.manifests.read import MOST_BYTES, read_documents
from dunnage.schema.errors import InputError
from support.manifests import as_list, deployment, node_pool, pod

APP = """\
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: "3"
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web, version: "1.10", canary: "no", build: "010", day: "2026-01-05", on: "true"}
    spec:
      containers:
        - name: app
          resources:
            requests: {cpu: "0.5", memory: "1e9"}
---
apiVersion: v1
kind: Pod
metadata: {name: "123"}
spec:
  containers: [{name: app}]
"""
OBJECTS = list(yaml.safe_load_all(APP.replace(" on:", ' "on":')))


def loaded(tmp_path, data, name="input.yaml"):
    (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return load([tmp_path / name])


SAVED = {
    "CRLF": APP.replace("\n", "\r\n"),
    "a BOM": "\ufeff" + APP,
    "joined files, each with a BOM": "\ufeff" + APP.replace("---\n", "---\n\ufeff"),
    "UTF-16": APP.encode("utf-16"),
    "empty documents and comments": f"---\n# Source: a.yaml\n---\n{APP}\n---\n\n---\nnull\n--- {{}}\n...\n",
    "nothing quoted": APP.replace('"', ""),
    "nulls": APP.replace("    spec:\n", "    spec:\n      affinity:\n      tolerations: ~\n", 1).replace(
        "{name: web}", "{name: web, creationTimestamp: null}"
    ),
    "tags": APP.replace('"1.10"', "!!str 1.10").replace("{name: web}", "!!map {name: web, labels: !!null }"),
    "anchors and merges": APP.replace("matchLabels: {", "matchLabels: &own {").replace("{app: web, v", "{<<: *own, v"),
    "a YAML List": yaml.safe_dump({"apiVersion": "v1", "items": OBJECTS, "kind": "List"}),
    "a JSON List": as_list(*OBJECTS),
    "a JSON array": json.dumps(OBJECTS),
    "JSON with tabs, in UTF-16": json.dumps(OBJECTS, indent="\t").encode("utf-16"),
    "one JSON value after another": "\n".join(json.dumps(each, indent=2) for each in OBJECTS),
    "JSON documents": "\n---\n".join(map(json.dumps, OBJECTS)),
    "JSON with bare numbers": as_list(*OBJECTS).replace('"1.10"', "1.10").replace('"1e9"', "1e9"),
    "nested Lists": as_list({"kind": "List", "items": OBJECTS}, {"kind": "List", "items": None}),
    "lists of one kind": "\n".join(
        json.dumps(
            {
                "apiVersion": each["apiVersion"],
                "kind": each["kind"] + "List",
                "items": [{"metadata": each["metadata"], "spec": each["spec"]}],
            }
        )
        for each in OBJECTS
    ),
    "among kinds that do not matter": APP + "---\n{apiVersion: v1, kind: Secret, metadata: {name: A_B}, data: {a: =}}",
}


@pytest.mark.parametrize("data", SAVED.values(), ids=list(SAVED))
def test_a_file_as_people_save_it(tmp_path, data):
    (web, single), warnings = loaded(tmp_path, data)
    assert (web.key, web.replicas, single.key, warnings) == ("default/web", 3, "default/123", [])
    assert web.template.requests == {"cpu": 500, "memory": 10**9, "pods": 1}
    assert web.template == loaded(tmp_path, APP).payloads[0].template
    assert web.template.labels == OBJECTS[0]["spec"]["template"]["metadata"]["labels"]


def test_quoting_and_format_do_not_make_a_new_revision(tmp_path):
    forms = (APP, SAVED["nothing quoted"], SAVED["a JSON List"], APP.replace("name: app\n", "name: b\n"))
    clean, unquoted, as_json, changed = (loaded(tmp_path, form).payloads[0].revision for form in forms)
    assert clean == unquoted == as_json != changed


def test_a_folder_is_read_in_order_without_its_hidden_files(tmp_path):
    for name in ("b.yml", "a.json", "sub/c.YAML", ".git/d.yaml", ".e.yaml", "f.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(json.dumps(pod(name.rpartition("/")[2].strip(".")[0])))
    (tmp_path / "sub/loop").symlink_to(tmp_path)
    assert [document.body["metadata"]["name"] for document in read_documents([tmp_path])] == ["a", "b", "c"]


def laughs(merge):
    levels = [f"l{n}: &l{n} " + merge.format(", ".join([f"*l{n - 1}"] * 9)) for n in range(1, 12)]
    return "\n".join(["kind: ConfigMap", "l0: &l0 {a: b}", *levels])


BROKEN = {
    "a tab": ("kind: Pod\nspec:\n\ta: b", "input.yaml:3:1: not valid YAML"),
    "a tab, with advice": ("kind: Pod\nspec:\n\ta: b", "indent with spaces"),
    "a kind in lower case": ("apiVersion: v1\nkind: pod", "did you mean Pod?"),
    "an open bracket": ("kind: Pod\nspec: [a", "not valid YAML"),
    "a control character": ("kind: Pod\nspec: \x00", "input.yaml:2: not valid YAML"),
    "another encoding": ("kind: Pod\n# café\n".encode("latin-1"), "input.yaml:2: not UTF-8"),
    "a missing separator": (APP.replace("---\n", ""), "input.yaml:16:1: apiVersion is given twice"),
    "a Helm template": ("kind: Pod\nmetadata:\n  name: {{ .Release.Name }}", "helm template"),
    "prose": ("hunter2", "input.yaml:1: not a Kubernetes object"),
    "no kind": ("apiVersion: v1\nmetadata: {name: a}", "kind: is required"),
    "a kind that is a list": ("kind: [Pod]", "kind is a list: must be a single value"),
    "items that are no list": ("kind: List\nitems: 3", "items is 3: must be a list"),
    "an item that is no object": ("kind: List\nitems: [3]", "items[0] is 3: a Kubernetes object must be a mapping"),
    "deep YAML": ("a: " + "[" * 100_000, "nested more than the limit of 100"),
    "deep JSON": ('{"a":' * 100_000 + "1" + "}" * 100_000, "nested more than the limit of 100"),
    "deep JSON that Python could hold": ('{"a":' * 300 + "1" + "}" * 300, "nested more than the limit of 100"),
    "deep by aliases": (
        "kind: ConfigMap\nl0: &l0 a\n" + "".join(f"l{n}: &l{n} [*l{n - 1}]\n" for n in range(1, 300)),
        "nested more than the limit of 100",
    ),
    "an alias bomb": (laughs("[{}]"), "aliases expand the file past the limit"),
    "a merge bomb": (laughs("{{<<: [{}]}}"), "aliases expand the file past the limit"),
    "an alias of itself": ("kind: Pod\nspec: &a [*a]", "no finished anchor"),
    "a program's own tag": ("!!python/object/apply:os.getcwd []", "means nothing to Kubernetes"),
    "one further in": ("kind: Pod\nspec: {nodeName: !Ref node}", "input.yaml:2:18: the tag '!Ref'"),
    "a merge of text": ("kind: Pod\nspec: {<<: a}", "<< must be given a mapping"),
    "too many replicas in all": (as_list(*(deployment(name, 300_000) for name in "ab")), "the limit is 500,000"),
}


@pytest.mark.parametrize(("data", "message"), BROKEN.values(), ids=list(BROKEN))
def test_a_broken_file(tmp_path, data, message):
    with pytest.raises(InputError, match=r"input\.yaml") as raised:
        loaded(tmp_path, data)
    assert message in str(raised.value)
    assert "hunter2" not in str(raised.value)


def test_one_vast_object_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(yaml_stream, "MOST_VALUES", 100)
    monkeypatch.setattr(read, "MOST_JSON_OBJECT_BYTES", 1000)
    many = {"kind": "List", "items": [pod(f"p{n}") for n in range(50)]}
    for dump in (yaml.safe_dump, json.dumps):
        assert len(loaded(tmp_path, dump(many)).payloads) == 50
        with pytest.raises(InputError, match="than the limit of"):
            loaded(tmp_path, dump({"kind": "ConfigMap", "data": [*range(500)]}))


def test_broken_json_is_reported_as_json(tmp_path):
    with pytest.raises(InputError, match=r"input\.json:3: not valid JSON"):
        loaded(tmp_path, '{\n"kind": "Pod"\n"spec": {}}', "input.json")


def test_files_that_cannot_be_read(tmp_path):
    with pytest.raises(InputError, match=r"the folder has no \.yaml"):
        load([tmp_path])
    with pytest.raises(InputError, match=r"absent\.yaml: cannot be read: No such file"):
        load([tmp_path / "absent.yaml"])
    with (tmp_path / "huge.yaml").open("wb") as file:
        file.truncate(MOST_BYTES + 1)
    with pytest.raises(InputError, match=r"huge\.yaml: larger than the limit of 1,024 MiB"):
        load([tmp_path])


def test_the_last_of_two_definitions_wins(tmp_path):
    payloads, warnings = loaded(tmp_path, as_list(deployment("web", 1), node_pool(), deployment("web", 5), node_pool()))
    assert [payload.subject for payload in payloads] == ["deployment/default/web", "nodepool/default"]
    assert payloads[0].replicas == 5
    assert len(warnings) == 1
    assert "items[2]: deployment/default/web: is defined more than once" in warnings[0]


def test_a_repeated_key_and_a_file_of_values_are_warned_of(tmp_path):
    payloads, warnings = loaded(tmp_path, APP.replace("  selector:", "  replicas: 7\n  selector:") + "---\nimage: a")
    assert payloads[0].replicas == 7
    assert ["'replicas' is given twice" in warnings[0], "has no kind" in warnings[1]] == [True, True]


def test_an_input_with_nothing_in_it_is_warned_of(tmp_path):
    assert loaded(tmp_path, "---\n") == ([], [f"{tmp_path / 'input.yaml'}: no Kubernetes object in the input"])


def test_like_warnings_are_cut_short(tmp_path):
    pods = [pod(f"p{n}", schedulerName="volcano") for n in range(500)]
    warnings = loaded(tmp_path, as_list(*pods, pod("other", runtimeClassName="kata"))).warnings
    assert len(warnings) == 11
    assert warnings[9].endswith("(and 490 more like this)")
    assert "runtimeClassName" in warnings[10]
