"""Stand-ins on loopback for the Hub, S3 and Azure, with the habits that their own docs describe.

A test may set `intercept` to a function of the request, which returns true if it has answered.
"""

import hashlib
import itertools
import json
import re
import threading
import time
import urllib.parse
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from xml.sax.saxutils import escape


class Request(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def dispatch(self):
        path, _, query = self.path.partition("?")
        self.name = urllib.parse.unquote(path[1:])
        self.query = dict(urllib.parse.parse_qsl(query, keep_blank_values=True))
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, self.path, self.headers))
        if not self.server.intercept(self):
            self.server.respond(self)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = dispatch

    def answer(self, status, body=b"", headers=None):
        body = body.encode() if isinstance(body, str) else body
        self.send_response(status)
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)
        return True

    def refuse(self, status, code):
        return self.answer(status, f"<Error><Code>{code}</Code></Error>")

    def hang_up(self):
        self.close_connection = True
        return True

    def send_file(self, content, headers):
        wanted = self.headers["x-ms-range"] or self.headers["Range"]
        first, end, status = 0, len(content), 200
        if wanted and self.command == "GET":
            start, last = re.fullmatch(r"bytes=(\d+)-(\d*)", wanted).groups()
            first, end, status = int(start), min(int(last or end) + 1, end), 206
            if first >= end:
                return self.answer(416, headers=headers)
            headers = headers | {"Content-Range": f"bytes {first}-{end - 1}/{len(content)}"}
        with self.server.lock:
            self.server.sent += (end - first) * (self.command == "GET")
        return self.answer(status, memoryview(content)[first:end], headers)


class Store(ThreadingHTTPServer):
    request_queue_size = 256
    page_size = 1000

    def __init__(self, files=None):
        super().__init__(("127.0.0.1", 0), Request)
        self.files, self.requests, self.sent = dict(files or {}), [], 0
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.lock, self.is_over = threading.RLock(), threading.Event()
        self.intercept = lambda request: False
        self._digests = {}
        threading.Thread(target=self.serve_forever, args=[0.01]).start()

    def handle_error(self, *_):
        """Clients hang up."""

    def __exit__(self, *_):
        self.is_over.set()
        self.shutdown()
        self.server_close()

    def digest(self, content):
        if id(content) not in self._digests:
            self._digests[id(content)] = content, hashlib.sha256(content).hexdigest()
        return self._digests[id(content)][1]

    def list(self, prefix, start, is_recursive=False):
        """Return a page of paths, in which a folder ends with a slash, and the next start."""
        below = (name[len(prefix) :] for name in list(self.files) if name.startswith(prefix))
        cut = (name if is_recursive else "".join(name.partition("/")[:2]) for name in below)
        paths = sorted({prefix + name for name in cut})
        end = int(start or 0) + self.page_size
        return paths[int(start or 0) : end], str(end) if end < len(paths) else ""


class Hub(Store):
    """One repository. Large files are on a second server, whose URLs are bound to a range."""

    def __init__(self, files, repository="me/it"):
        super().__init__(files)
        self.repository = repository
        self.cdn = Store()
        self.cdn.respond = self.send_from_cdn

    def __exit__(self, *_):
        self.cdn.__exit__()
        super().__exit__()

    @property
    def commit(self):
        listed = sorted((name, self.digest(content)) for name, content in self.files.items())
        return hashlib.sha1(repr(listed).encode()).hexdigest()

    def resolves(self):
        return [path for _, path, _ in self.requests if "/resolve/" in path]

    def describe(self, path):
        if path.endswith("/"):
            return {"type": "directory", "oid": "0" * 40, "size": 0, "path": path[:-1]}
        content = self.files[path]
        entry = {
            "type": "file",
            "oid": self.digest(content)[:40],
            "size": len(content),
            "path": path,
        }
        if len(content) > 100_000:
            entry["lfs"] = {"oid": self.digest(content), "size": len(content), "pointerSize": 134}
        return entry

    def send_tree(self, request, folder):
        is_recursive = request.query.get("recursive", "").lower() == "true"
        start = request.query.get("cursor")
        paths, cursor = self.list(folder and folder + "/", start, is_recursive)
        query = urllib.parse.urlencode(request.query | {"cursor": cursor})
        link = f'<{self.url}{request.path.partition("?")[0]}?{query}>; rel="next"'
        listing = json.dumps([self.describe(path) for path in paths])
        return request.answer(200 if paths else 404, listing, {"Link": link} if cursor else {})

    def resolve(self, request, path):
        headers = {"X-Repo-Commit": self.commit}
        if path not in self.files:
            return request.answer(404, headers=headers | {"X-Error-Code": "EntryNotFound"})
        entry = self.describe(path)
        if "lfs" not in entry:
            return request.send_file(self.files[path], headers | {"ETag": f'"{entry["oid"]}"'})
        digest = entry["lfs"]["oid"]
        self.cdn.files[digest] = self.files[path]
        bound = urllib.parse.urlencode({"range": request.headers.get("Range", "")})
        # Its client follows a redirect that stays on one host name.
        location = f"{self.cdn.url.replace('127.0.0.1', 'localhost')}/{digest}?{bound}"
        headers |= {"X-Linked-ETag": f'"{digest}"', "X-Linked-Size": entry["size"]}
        return request.answer(302, headers=headers | {"Location": location})

    def send_from_cdn(self, request):
        if request.query["range"] not in ("", request.headers["Range"]):
            return request.answer(403)
        return request.send_file(self.cdn.files[request.name], {"ETag": f'"{request.name[::-1]}"'})

    def respond(self, request):
        typed = self.repository if self.repository.count("/") == 2 else f"models/{self.repository}"
        revision = "" if typed.startswith("buckets/") else f"/(?:main|{self.commit})"
        if found := re.fullmatch(f"api/{typed}/tree{revision}/?(.*)", request.name):
            return self.send_tree(request, found[1])
        if found := re.fullmatch(f"{self.repository}/resolve{revision}/(.*)", request.name):
            return self.resolve(request, found[1])
        if re.fullmatch(f"api/{typed}(/revision{revision})?", request.name):
            return request.answer(200, json.dumps({"id": self.repository, "sha": self.commit}))
        return request.answer(404, headers={"X-Error-Code": "RepoNotFound"})


def xml(tag, *children, **fields):
    inside = "".join(f"<{name}>{escape(str(text))}</{name}>" for name, text in fields.items())
    return f"<{tag}>{inside}{''.join(children)}</{tag}>"


def iso(seconds):
    return time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime(seconds))


class S3(Store):
    """One bucket. `on_change` runs after each change that readers could see."""

    bucket, knows_conditions = "bucket", True

    def __init__(self, files=None):
        super().__init__(files)
        self.uploads, self.numbers, self.times = {}, itertools.count(), {}
        self.on_change = lambda: None

    def tag(self, content):
        return f'"{self.digest(content)[:32]}"'

    def send_listing(self, request):
        paths, token = self.list(request.query["prefix"], request.query.get("continuation-token"))
        quoted = {path: urllib.parse.quote_plus(path, safe="/") for path in paths}
        entries = [
            xml("CommonPrefixes", Prefix=quoted[path])
            if path.endswith("/")
            else xml("Contents", Key=quoted[path], LastModified=iso(self.times.get(path)))
            for path in paths
        ]
        more = {"NextContinuationToken": token} if token else {}
        return request.answer(200, xml("ListBucketResult", *entries, EncodingType="url", **more))

    def store(self, key, content):
        self.times.pop(key, None)
        self.files[key] = content
        self.on_change()

    def change_upload(self, request, key):
        number = request.query["uploadId"]
        if number not in self.uploads:
            return 404, xml("Error", Code="NoSuchUpload"), {}
        parts = self.uploads[number]["parts"]
        if request.command == "PUT":
            parts[request.query["partNumber"]] = request.body
            return 200, "", {"ETag": self.tag(request.body)}
        if request.command == "POST":
            listed = re.findall(r"<PartNumber>(\d+)<.*?<ETag>(.*?)<", request.body.decode())
            assert all(self.tag(parts[part]) == tag for part, tag in listed)
            assert all(len(parts[part]) >= 5 << 20 for part, _ in listed[:-1])
            self.store(key, b"".join(parts[part] for part, _ in listed))
        del self.uploads[number]
        return 200, "  " + xml("CompleteMultipartUploadResult", Key=key), {}

    def change(self, request):
        """Carry the request out, and return what to answer."""
        key = request.name.removeprefix(f"{self.bucket}/")
        if "uploads" in request.query:
            number = f"id +/={next(self.numbers)}"
            self.uploads[number] = {"key": key, "parts": {}, "began": time.time()}
            return 200, xml("InitiateMultipartUploadResult", UploadId=number), {}
        if "uploadId" in request.query:
            return self.change_upload(request, key)
        if request.command == "DELETE":
            self.files.pop(key, None)
            self.on_change()
            return 204, "", {}
        tag = self.tag(self.files[key]) if key in self.files else None
        is_other = request.headers.get("If-Match", tag) != tag
        if self.knows_conditions and (is_other or (tag and request.headers["If-None-Match"])):
            return 412, xml("Error", Code="PreconditionFailed"), {}
        self.store(key, request.body)
        return 200, "", {}

    def respond(self, request):
        if request.command != "GET":
            with self.lock:
                outcome = self.change(request)
            return request.answer(*outcome)
        if request.name == self.bucket and "uploads" in request.query:
            listed = [
                xml("Upload", Key=upload["key"], UploadId=number, Initiated=iso(upload["began"]))
                for number, upload in list(self.uploads.items())
            ]
            return request.answer(200, xml("ListMultipartUploadsResult", *listed))
        if request.name == self.bucket:
            return self.send_listing(request)
        if (content := self.files.get(request.name.removeprefix(f"{self.bucket}/"))) is None:
            return request.refuse(404, "NoSuchKey")
        return request.send_file(content, {"ETag": self.tag(content)})


class Azure(Store):
    """The container "box" of the account "me"."""

    def send_listing(self, request):
        prefix = request.query.get("prefix", "")
        paths, marker = self.list(prefix, request.query.get("marker"))
        entries = [
            xml("BlobPrefix", Name=path)
            if path.endswith("/")
            else xml("Blob", xml("Properties", BlobType="BlockBlob"), Name=path)
            for path in paths
        ]
        fields = {"Prefix": prefix, "Delimiter": "/", "NextMarker": marker}
        listing = xml("EnumerationResults", xml("Blobs", *entries), **fields)
        start = '\ufeff<?xml version="1.0" encoding="utf-8"?>'
        return request.answer(200, start + listing, {"Content-Type": "application/xml"})

    def respond(self, request):
        if not request.headers["x-ms-version"]:
            return request.refuse(400, "MissingRequiredHeader")
        if request.name == "me/box" and request.query.get("comp") == "list":
            return self.send_listing(request)
        if (content := self.files.get(request.name.removeprefix("me/box/"))) is None:
            return request.answer(404, headers={"x-ms-error-code": "BlobNotFound"})
        headers = {"ETag": f'"0x{self.digest(content)[:15]}"', "x-ms-blob-type": "BlockBlob"}
        return request.send_file(content, headers)
