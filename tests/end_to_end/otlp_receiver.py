"""Collects the spans that processes export, over both of OTLP's protocols."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as pb
from opentelemetry.proto.collector.trace.v1.trace_service_pb2_grpc import add_TraceServiceServicer_to_server


@dataclass(frozen=True)
class Span:
    service: str
    protocol: str
    name: str
    trace_id: str
    id: str
    parent_id: str


class OtlpReceiver:
    def __init__(self):
        self._spans = []
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                receiver._keep(pb.ExportTraceServiceRequest.FromString(body), "http/protobuf")
                self.send_response(200)
                self.send_header("Content-Length", "0")
                self.end_headers()

            def log_message(self, *_arguments):
                pass

        self._http = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._grpc = grpc.server(ThreadPoolExecutor(2))
        add_TraceServiceServicer_to_server(self, self._grpc)
        self._ports = {"grpc": self._grpc.add_insecure_port("127.0.0.1:0"), "http/protobuf": self._http.server_port}

    def environment(self, protocol):
        """The standard variables that send a process's spans here."""
        return {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{self._ports[protocol]}",
            "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
            "OTEL_BSP_SCHEDULE_DELAY": 100,
            "no_proxy": "127.0.0.1",
        }

    def trace(self, trace_id):
        return [span for span in self._spans if span.trace_id == trace_id]

    def Export(self, request, _context):
        self._keep(request, "grpc")
        return pb.ExportTraceServiceResponse()

    def _keep(self, request, protocol):
        for batch in request.resource_spans:
            (service,) = [each.value.string_value for each in batch.resource.attributes if each.key == "service.name"]
            for span in (span for scope in batch.scope_spans for span in scope.spans):
                ids = span.trace_id.hex(), span.span_id.hex(), span.parent_span_id.hex()
                self._spans.append(Span(service, protocol, span.name, *ids))

    def __enter__(self):
        self._grpc.start()
        threading.Thread(target=self._http.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_exception):
        self._grpc.stop(None).wait()
        self._http.shutdown()
        self._http.server_close()
