import pytest

from numtensor import demo


def run(monkeypatch, capsys, *arguments):
    monkeypatch.setattr("sys.argv", ["demo", *map(str, arguments)])
    demo.main()
    return capsys.readouterr().out


def test_generated_table(monkeypatch, capsys):
    output = run(monkeypatch, capsys)
    assert "303 rows become 1,023 features" in output
    assert "rows per second" in output


@pytest.mark.parametrize(
    "text",
    [
        "age,chol,thal\n63,233,fixed\n41,204,normal\n",
        "\ufeffAGE;Chol;Thal\r\n\r\n63;233;fixed\r\n;;\r\n41;204;normal\r\n",
        "Patients, 1988\n\nage,chol,thal\n63,233,fixed\n41,204,normal\n",
        "age, chol, thal\n63, 233, fixed\n41, 204, normal\n",
    ],
)
def test_a_file_as_people_save_it(monkeypatch, capsys, tmp_path, text):
    (tmp_path / "heart.csv").write_bytes(text.encode())
    output = run(monkeypatch, capsys, tmp_path / "heart.csv")
    assert all(part in output for part in ["2 rows", "age in [60, 65)", "thal=fixed", "233"])


def test_a_file_without_the_columns_gets_a_message(monkeypatch, capsys, tmp_path):
    (tmp_path / "other.csv").write_text("a,b\n1,2\n")
    with pytest.raises(SystemExit, match="'age' is not in the input"):
        run(monkeypatch, capsys, tmp_path / "other.csv")
