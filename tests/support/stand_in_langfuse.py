"""A stand-in for Langfuse's public API. No Langfuse is behind it: it keeps lists and enforces the documented limits."""

import base64
import json
import re
import zlib
from datetime import UTC, datetime

from .scripted_server import Reply, ScriptedServer

PUBLIC_KEY, SECRET_KEY = "pk-lf-stand-in", "sk-lf-stand-in-secret"
MAX_REPLY_BYTES = 5_000_000
GROUPS = {
    "core": "id traceId startTime endTime projectId parentObservationId type",
    "basic": "name level statusMessage version environment userId sessionId isRootObservation",
    "io": "input output",
    "metadata": "metadata",
    "model": "model",
    "usage": "usageDetails costDetails",
    "trace_context": "tags release",
}
_OF_TRACE = ("sessionId", "userId", "tags", "release")


def _time(text):
    return datetime.fromisoformat(text)


def _error(status, message):
    return Reply(status, {"message": message})


def _within(rows, key, query, low, high):
    start, end = _time(query.get(low, "2020-01-01T00:00Z")), _time(query.get(high, "2999-01-01T00:00Z"))
    return [row for row in rows if start <= _time(row[key]) < end]


class StandInLangfuse(ScriptedServer):
    def __init__(self, version=4):
        super().__init__()
        self.version = version
        self.observations = []
        self.scores = {}  # by the key that Langfuse stores them under
        self.page_sizes = []  # pages to send short, in turn

    def settings(self, **more):
        keys = {"public_key": PUBLIC_KEY, "secret_key": SECRET_KEY}
        return {"type": "langfuse", "url": self.url, "patience": 0} | keys | more

    def add_score(self, **score):
        score = {"source": "API", "timestamp": datetime.now(UTC).isoformat(), "dataType": "NUMERIC"} | score
        self.scores[_time(score["timestamp"]).date(), score["name"], score["id"]] = score

    def answer(self, request):
        if (
            request.headers.get("authorization")
            != "Basic " + base64.b64encode(f"{PUBLIC_KEY}:{SECRET_KEY}".encode()).decode()
        ):
            return _error(401, "Invalid credentials.")
        routes = {"POST /ingestion": self._ingest, "DELETE /scores/(.+)": self._delete}
        if self.version == 4:
            routes |= {"GET /v2/observations": self._list, "GET /v3/scores": self._scores, "POST /scores": self._create}
        else:
            routes |= {"GET /observations": self._old_list, "GET /v2/scores": self._old_scores}
            routes |= {"GET /traces": self._old_traces, "GET /traces/(.+)": self._old_trace}
        for route, serve in routes.items():
            if match := re.fullmatch(route.replace(" ", " /api/public"), f"{request.method} {request.path}"):
                reply = serve(request, *match.groups())
                reply = reply._replace(body=reply.data)
                return reply if len(reply.data) <= MAX_REPLY_BYTES else _error(413, "The response is too large.")
        return Reply(404, b"<html>Not found</html>")

    def _list(self, request):
        query = request.query
        if query.get("parseIoAsJson") == "true":
            return _error(400, "parseIoAsJson is not supported.")
        names = " ".join(GROUPS.get(group, "") for group in ["core", *query.get("fields", "basic").split(",")]).split()
        whole = query.get("expandMetadata", "").split(",")

        def shown(row):
            metadata = {
                key: value[:200] if isinstance(value, str) and key not in whole else value
                for key, value in (row.get("metadata") or {}).items()
            }
            return {name: metadata if name == "metadata" else row.get(name) for name in names}

        def position(row):
            return [row["startTime"], zlib.crc32(str(row["traceId"]).encode()), row["id"]]

        rows = _within(self.observations, "startTime", query, "fromStartTime", "toStartTime")
        return self._cursor_page(query, rows, position, shown, 1000)

    def _cursor_page(self, query, rows, position, shown, most):
        """Newest first. The cursor is the position of the last row."""
        if not 1 <= (limit := int(query.get("limit", 50))) <= most:
            return _error(400, f"limit must be at most {most}.")
        after = json.loads(base64.b64decode(query["cursor"]))[0] if "cursor" in query else None
        rows = sorted((row for row in rows if after is None or position(row) < after), key=position, reverse=True)
        page = rows[: min(limit, self.page_sizes.pop(0)) if rows and self.page_sizes else limit]
        meta = {"limit": limit} if most == 100 else {}
        if len(page) < len(rows):
            last = position(page[-1]) if page else after
            meta["cursor"] = base64.b64encode(json.dumps([last, len(self.requests)]).encode()).decode()
        return Reply(200, {"data": [shown(row) for row in page], "meta": meta})

    def _numbered_page(self, query, rows):
        limit, page = int(query.get("limit", 50)), int(query.get("page", 1))
        if limit > 100 or page < 1:
            return _error(400, "limit must be at most 100.")
        meta = {"page": page, "limit": limit, "totalItems": len(rows), "totalPages": -(-len(rows) // limit)}
        return Reply(200, {"data": rows[(page - 1) * limit : page * limit], "meta": meta})

    def _old_list(self, request):
        rows = _within(self.observations, "startTime", request.query, "fromStartTime", "toStartTime")
        rows = [{key: value for key, value in row.items() if key not in _OF_TRACE} for row in rows]
        return self._numbered_page(request.query, sorted(rows, key=lambda row: row["startTime"], reverse=True))

    def _traces(self):
        traces = {}
        for row in sorted(self.observations, key=lambda row: row["startTime"]):
            trace = traces.setdefault(row["traceId"], {"id": row["traceId"], "timestamp": row["startTime"]})
            trace |= {key: row[key] for key in _OF_TRACE if row.get(key)}
        return traces

    def _old_traces(self, request):
        rows = _within(self._traces().values(), "timestamp", request.query, "fromTimestamp", "toTimestamp")
        return self._numbered_page(request.query, rows)

    def _old_trace(self, request, trace_id):
        rows = [row for row in self.observations if row["traceId"] == trace_id]
        return Reply(200, self._traces()[trace_id] | {"observations": rows}) if rows else _error(404, "Not found.")

    def _wanted_scores(self, query):
        rows = _within(self.scores.values(), "timestamp", query, "fromTimestamp", "toTimestamp")
        return [
            row for row in rows if all(row[key] in query[key].split(",") for key in ("name", "source") if key in query)
        ]

    def _scores(self, request):
        groups = request.query.get("fields", "").split(",")
        if set(groups) - {"", "details", "subject", "annotation"}:
            return _error(400, "Unknown field group.")

        def shown(row):
            score = {key: row[key] for key in ("id", "name", "source", "timestamp", "dataType", "value")}
            score |= {"projectId": "p", "environment": "default"} | dict.fromkeys(
                ("createdAt", "updatedAt"), row["timestamp"]
            )
            score |= {"value": bool(row["value"])} if row["dataType"] == "BOOLEAN" else {}
            score |= {"comment": row.get("comment")} if "details" in groups else {}
            score |= {"authorUserId": row.get("authorUserId")} if "annotation" in groups else {}
            kind = next(kind for kind in ("observation", "trace", "session", "datasetRun") if f"{kind}Id" in row)
            subject = {"kind": kind.replace("datasetRun", "experiment"), "id": row[f"{kind}Id"]}
            subject |= {"traceId": row["traceId"]} if kind == "observation" else {}
            return score | ({"subject": subject} if "subject" in groups else {})

        rows = self._wanted_scores(request.query)
        return self._cursor_page(request.query, rows, lambda row: [row["timestamp"], row["id"]], shown, 100)

    def _old_scores(self, request):
        rows = self._wanted_scores(request.query)
        texts = [
            row | {"value": 0, "stringValue": row["value"]} if isinstance(row["value"], str) else row for row in rows
        ]
        return self._numbered_page(request.query, texts)

    def _problem(self, score):
        if sum(key in score for key in ("traceId", "sessionId", "datasetRunId")) != 1:
            return "Provide exactly one of traceId, sessionId and datasetRunId."
        if not re.fullmatch(r"(?!langfuse)[a-z0-9_-]+", score.get("environment", "default")):
            return "Invalid environment."
        if not score.get("name") or not isinstance(score.get("value"), int | float):
            return "Invalid name or value."
        self.add_score(**score)
        return None

    def _ingest(self, request):
        if len(request.data) > 3_500_000:
            return _error(413, "The batch is too large.")
        reply = {"successes": [], "errors": []}
        for event in request.json["batch"]:
            assert event["type"] == "score-create"
            problem = self._problem(event["body"] | {"timestamp": event["timestamp"]})
            outcome = {"status": 400, "message": problem} if problem else {"status": 201}
            reply["errors" if problem else "successes"].append({"id": event["id"]} | outcome)
        return Reply(207, reply)

    def _create(self, request):
        if len(request.data) > 2**20:
            return _error(413, "The body is too large.")
        errors = [{"message": problem} for problem in map(self._problem, request.json) if problem]
        counts = {"accepted": len(request.json) - len(errors), "rejected": len(errors)}
        return Reply(207, counts | {"errors": errors}) if errors else Reply(202, {"message": "Accepted"})

    def _delete(self, request, score_id):
        self.scores = {key: score for key, score in self.scores.items() if score["id"] != score_id}
        return Reply(202, {"message": "Queued."})
