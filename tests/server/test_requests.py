import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from lacunary import InputError, links
from lacunary.links import serve
from lacunary.server import create_app, reloading, schema


@pytest.fixture(scope="module")
def client(shop):
    with TestClient(create_app(shop.directory / "model"), base_url="http://localhost") as client:
        yield client


def get_items(response):
    assert response.status_code == 200, response.text
    return [(item["target"], item["score"]) for item in response.json()["items"]]


def test_responses_match_python_api(shop, client):
    rules = {"k": 7, "where": {"aisle": ["tea", "soap"]}, "at_most": {"brand": 2}, "exclude": ["P0", "nothing"]}
    history = pl.DataFrame({"customer": "C3", "product": ["P5", "P9"], "date": ["2025-06-20", "2025-06-18"]})
    expected = shop.model.recommend(sources=["C3"], history=history, explain=True, **rules)
    events = [{"target": target, "time": day} for _, target, day in history.rows()]
    response = client.post("/recommend", json={"source": "C3", "history": events, "explain": True, **rules})
    assert get_items(response) == expected.select("product", "score").rows()
    assert [(item["name"], item.get("because")) for item in response.json()["items"]] == expected.select(
        "name", "because"
    ).rows()
    expected = shop.model.similar(targets=["P4"], **rules).select("similar", "score").rows()
    assert get_items(client.post("/similar", json={"target": "P4", **rules})) == expected
    pairs = [["C3", "P4"], ["C4", "P5"], ["nobody", "P5"]]
    assert (
        client.post("/predict", json={"pairs": pairs}).json()["scores"] == shop.model.predict(pairs)["score"].to_list()
    )
    assert client.get("/health").json()["edges"] == shop.model.relation.edge_count
    assert {"/recommend", "/similar", "/predict", "/health"} <= set(client.get("/openapi.json").json()["paths"])


def test_batched_requests_are_independent_and_errors_are_isolated(client):
    bodies = [
        {"source": f"C{index}", "history": [{"target": f"P{index}"}] * (index % 2), "k": 3 + index % 3}
        for index in range(40)
    ]
    bodies[7]["history"] = [{"target": "P1", "event": "stole"}]
    alone = [client.post("/recommend", json=body).json() for body in bodies]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda body: client.post("/recommend", json=body).json(), bodies)) == alone
    assert ["detail" in payload for payload in alone] == [index == 7 for index in range(40)]


@pytest.mark.parametrize(
    ("body", "basis"),
    [
        ({"history": [{"target": "P1"}, {"target": "P11"}]}, "personal"),
        ({"history": [{"target": "../../etc"}]}, "popular"),
        ({"source": "' OR 1=1 --"}, "popular"),
        ({"history": []}, "popular"),
    ],
)
def test_visitors_and_unknown_ids_are_ordinary_requests(client, body, basis):
    payload = client.post("/recommend", json=body).json()
    assert (payload["basis"], len(payload["items"])) == (basis, 20)


def test_filters_and_searches_are_data_and_not_patterns(client):
    assert get_items(client.post("/recommend", json={"source": "C1", "where": {"aisle": ".*"}})) == []
    assert client.post("/search", json={"text": "^P.*$"}).json() == {"sources": [], "targets": []}
    assert client.post("/search", json={"text": "c1"}).json()["sources"][0] == {"id": "C1"}


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [
        ("/recommend", {}, 422),
        ("/recommend", {"source": "C1", "k": schema.MAX_K + 1}, 422),
        ("/recommend", {"source": "C1", "kk": 1}, 422),
        ("/recommend", {"history": [{"target": "P1"}] * (schema.MAX_EVENTS + 1)}, 422),
        ("/recommend", {"source": "C1", "where": {"^.*$": "x"}}, 422),
        ("/recommend", {"source": "C1", "only": ["x" * 2_000] * 600}, 413),
        ("/similar", {"target": "nothing"}, 404),
        ("/predict", {"pairs": [["C1"]]}, 422),
    ],
)
def test_invalid_request_gets_a_short_error(client, path, body, status):
    response = client.post(path, json=body)
    assert response.status_code == status
    assert 10 < len(response.json()["detail"]) < 400


def test_a_body_that_states_no_length_is_limited_too(client):
    chunks = (b" " * 100_000 for _ in range(12))
    assert client.post("/recommend", content=chunks, headers={"Content-Type": "application/json"}).status_code == 413


@pytest.mark.parametrize(
    ("host", "status"), [("127.0.0.1:81", 200), ("[::1]", 200), ("localhost.example", 400), ("a@localhost", 400)]
)
def test_the_host_header_is_checked(client, host, status):
    assert client.get("/health", headers={"Host": host}).status_code == status


def test_non_loopback_address_requires_a_token(shop, monkeypatch):
    monkeypatch.delenv("LACUNARY_TOKEN", raising=False)
    with pytest.raises(InputError, match="LACUNARY_TOKEN"):
        serve(shop.model, "0.0.0.0")
    client = TestClient(create_app(shop.model, "secret"), base_url="http://shop.example")
    headers = [{}, {"Authorization": "Bearer other"}, {"Authorization": "Bearer secret"}]
    assert [client.get("/health", headers=request_headers).status_code for request_headers in headers] == [
        401,
        401,
        200,
    ]
    assert client.get("/").status_code == 200


def test_server_reloads_replaced_model_and_ignores_corrupt_one(shop, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(reloading, "_POLL_SECONDS", 0.01)
    directory = shutil.copytree(shop.directory / "model", tmp_path / "model")

    def wait_for(message):
        deadline, notes = time.monotonic() + 60, ""
        while message not in (notes := notes + capsys.readouterr().err):
            assert time.monotonic() < deadline
            assert len(get_items(client.post("/recommend", json={"source": "C1"}))) == 20

    with TestClient(create_app(directory), base_url="http://localhost") as client:
        updated = links.update(directory, shop.later_orders, directory, add=True)
        wait_for("Now serving")
        (directory / "ranker-0.txt").write_text("")
        wait_for("Still serving")
        assert client.get("/health").json()["edges"] == updated.relation.edge_count > shop.model.relation.edge_count


def test_mounted_app_reloads_its_model_and_serves_its_page(shop, tmp_path):
    directory = shutil.copytree(shop.directory / "model", tmp_path / "model")
    parent = FastAPI()
    parent.mount("/shop", create_app(directory, "secret"))
    client = TestClient(parent, headers={"Authorization": "Bearer secret"})
    expected = links.update(directory, shop.later_orders, directory, add=True).relation.edge_count
    deadline = time.monotonic() + 60
    while client.get("/shop/health").json()["edges"] != expected:
        assert time.monotonic() < deadline
        time.sleep(0.05)
    assert [TestClient(parent).get(path).status_code for path in ("/shop/", "/shop/health")] == [200, 401]
