"""Who may use each route, the core's and every feature's."""

import re

import pytest

from robotd.gateway.catalog import built_in_routes

# The status for a stranger, the local caller and the operator.
WHO = {
    "GET /health": (200, 200, 200),
    "POST /estop": (200, 200, 200),
    "POST /reset": (401, 403, 200),
    "POST /enable": (401, 403, 200),
    "POST /disable": (401, 403, 200),
    "POST /pose": (401, 403, 200),
    "GET /state": (401, 403, 200),
    "POST /skill/read_joints": (401, 200, 200),
    "GET /jobs/none": (401, 404, 404),
    "DELETE /jobs/none": (401, 404, 404),
    "GET /skills": (401, 200, 200),
    "GET /openapi.json": (401, 200, 200),
    "GET /stream": (401, 400, 400),
    "GET /metrics": (401, 200, 200),
    "GET /cameras/none": (401, 403, 404),
    "POST /tokens": (401, 403, 400),
    "GET /tokens": (401, 403, 200),
    "DELETE /tokens": (401, 403, 200),
    "GET /tokens/none": (401, 403, 404),
    "DELETE /tokens/none": (401, 403, 404),
    "POST /operator/rotate": (401, 403, 400),
    "GET /leases": (401, 200, 200),
    "POST /leases": (401, 400, 400),
    "POST /leases/renew": (401, 400, 400),
    "DELETE /leases/none": (401, 200, 200),
    "GET /recipes": (401, 200, 200),
    "POST /recipes": (401, 400, 400),
    "POST /recipes/dry_run": (401, 400, 400),
    "POST /recipes/reload": (401, 403, 200),
    "GET /recipes/none": (401, 404, 404),
    "DELETE /recipes/none": (401, 403, 404),
    "GET /lookups": (401, 200, 200),
    "POST /lookups": (401, 400, 400),
    "POST /lookups/reload": (401, 403, 200),
    "DELETE /lookups/none": (401, 403, 404),
    "GET /chat": (401, 403, 200),
    "POST /chat": (401, 403, 400),
    "POST /chat/next": (401, 403, 403),
    "POST /chat/say": (401, 403, 403),
    "GET /approvals": (401, 403, 200),
    "POST /approvals/none": (401, 403, 400),
    "GET /web/none": (404, 404, 404),
    "GET /display": (200, 200, 200),
    "GET /display/state": (401, 200, 200),
    "GET /display/content": (404, 404, 404),
    "GET /display/stream": (401, 403, 403),
    "POST /display/touch": (401, 403, 403),
    "POST /display/drawn": (401, 403, 403),
    "POST /display/sign-in": (401, 403, 403),
    "GET /": (200, 200, 200),
    "GET /control": (200, 200, 200),
    "GET /teach": (200, 200, 200),
    "GET /vr": (200, 200, 200),
    "POST /pair": (401, 403, 200),
    "POST /sessions": (400, 400, 400),
    "GET /keys": (401, 200, 200),
    "GET /robot": (401, 403, 200),
    "GET /grants": (401, 403, 200),
    "GET /watch": (401, 403, 400),
    "GET /actions": (401, 403, 400),
    "GET /hold/none": (401, 404, 404),
    "GET /recording": (401, 403, 200),
    "POST /recording/keep": (401, 403, 409),
    "POST /recording/discard": (401, 403, 409),
    "GET /datasets": (401, 403, 200),
    "GET /datasets/none": (401, 403, 404),
    "POST /datasets/none/delete_episode": (401, 403, 400),
    "GET /datasets/none/archive": (401, 403, 404),
    "POST /peer": (404, 404, 404),
    "GET /peers": (401, 403, 404),
    "DELETE /peers/none": (401, 403, 404),
    "POST /peers/runs": (401, 403, 404),
}


def test_the_table_has_every_route():
    assert {re.sub("none.*|read_joints", "", line) for line in WHO} == {
        f"{route.method} {route.path.partition('{')[0]}" for route in built_in_routes()
    }


@pytest.mark.parametrize("line", WHO)
def test_who_may_use_each_route(web, line):
    body = {"x": 1, "y": 1, "heading": 0} if re.search("pose|rotate", line) else None
    answers = [web(*line.split(), body, who) for who in ("stranger", "local", "operator")]
    assert tuple(answer.status for answer in answers) == WHO[line]
    assert all(answer.refusal for answer in answers if answer.status != 200)
