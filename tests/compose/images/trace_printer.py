"""Stands in for Jaeger: it prints the name of each span that it is sent, and answers the health check."""

from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc


class Traces(trace_service_pb2_grpc.TraceServiceServicer):
    def Export(self, request, _context):
        scopes = (scope for each in request.resource_spans for scope in each.scope_spans)
        print(*(span.name for scope in scopes for span in scope.spans), sep="\n", flush=True)
        return trace_service_pb2.ExportTraceServiceResponse()


class Status(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200 if self.path == "/status" else 404)
        self.end_headers()


if __name__ == "__main__":
    server = grpc.server(ThreadPoolExecutor(1))
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(Traces(), server)
    server.add_insecure_port("0.0.0.0:4317")
    server.start()
    HTTPServer(("127.0.0.1", 13133), Status).serve_forever()
