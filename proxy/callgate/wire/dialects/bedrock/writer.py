"""Serializes errors for AWS's SDKs, as stream messages or HTTP bodies."""

from callgate.errors import ProxyError
from callgate.strict_json import Json, dump_json
from callgate.wire.dialects.bedrock.eventstream import CONTENT_TYPE, BedrockStreamError, encode_exception_message
from callgate.wire.writer import ResponseWriter

ERROR_TYPES = {401: "UnrecognizedClientException", 403: "AccessDeniedException", 404: "ResourceNotFoundException"}


class BedrockWriter(ResponseWriter):
    content_type = CONTENT_TYPE
    retries_by_status = True

    def encode_error(self, proxy_error: ProxyError) -> list[bytes]:
        """Returns an exception that the API defines for streams, since boto3 hides the message of any other."""
        if isinstance(proxy_error, BedrockStreamError):
            return [encode_exception_message(proxy_error.name, dump_json(proxy_error.body))]
        name = b"serviceUnavailableException" if proxy_error.retryable else b"validationException"
        return [encode_exception_message(name, dump_json(proxy_error.to_error_fields(self.request_id)))]

    @staticmethod
    def build_error_body(proxy_error: ProxyError, request_id: str) -> Json:
        default = "ServiceUnavailableException" if proxy_error.retryable else "ValidationException"
        return {"__type": ERROR_TYPES.get(proxy_error.status, default), **proxy_error.to_error_fields(request_id)}
