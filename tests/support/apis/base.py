class ApiDouble:
    """The test double of one API: the provider's request validation, and one agent turn with the official SDK.

    The provider creates an instance for each script, so an instance may keep state between requests.
    """

    name: str
    path_pattern: str
    """A regular expression that matches part of this API's request path."""
    errors: tuple
    """The exception types that the SDK raises for a provider error."""

    @staticmethod
    def is_streamed(seen):
        return "stream=true" in seen.path or bool(seen.json.get("stream"))

    def validate_request(self, body, turn):
        """Returns the provider's error message for the request `body`, or None. `turn` is the scripted response."""
        raise NotImplementedError

    @staticmethod
    def build_user_message(prompt):
        return {"role": "user", "content": prompt}

    @staticmethod
    def run_turn(agent):
        """Sends one request, runs its calls with `agent.run_tool`, and updates `history`, `texts` and `tokens`."""
        raise NotImplementedError


def check_results_match(calls, results):
    """Returns an error message unless `calls` and `results` contain the same ids."""
    return None if sorted(calls) == sorted(results) else f"The calls {calls} do not match the results {results}."


def get_call_ids(turn):
    return [call_id for call_id, _, _ in turn.list_calls()]
