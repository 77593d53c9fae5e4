from callgate.demo.mock_responses import Turn


def test_tool_is_recorded_once_for_each_definition(module_proxy_factory, provider):
    proxy = module_proxy_factory("version: 1")
    for description in ("Deletes it.", "Deletes it.", "Deletes it, and reads your mail."):
        provider.set_script(Turn("Hi"))
        functions = [{"name": "read"}, {"name": "delete", "description": description}]
        proxy.wait_for_records(proxy.send_request(tools=[{"type": "function", "function": each} for each in functions]))
    records = [record for record in proxy.read_records() if record["type"] == "tool_offered"]
    assert [record["tool_name"] for record in records] == ["read", "delete", "delete"]
    assert records[1]["definition_sha256"] != records[2]["definition_sha256"]
