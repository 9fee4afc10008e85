"""Tests `brood mcp` with the official client. Arguments: brood, an agent's kubeconfig, and a viewer's."""

import asyncio
import base64
import random
import sys
from typing import Any

from mcp import Client, StdioServerParameters
from mcp.types import TextContent

SPECIAL_CHARACTER_PATH = '/tmp/-new dir/it\'s "$(touch x)" `é`*\n'


class Tools:
    def __init__(self, client: Client) -> None:
        self.client = client

    async def call(self, tool: str, /, **arguments: Any) -> Any:
        result = await self.client.call_tool(tool, arguments)
        assert not result.is_error, (tool, result.content)
        return result.structured_content

    async def expect_error(self, message: str, tool: str, /, **arguments: Any) -> None:
        result = await self.client.call_tool(tool, arguments)
        first = result.content[0]
        assert result.is_error and isinstance(first, TextContent) and message in first.text, result

    async def run_shell(self, command: str, vm: str = "pal") -> str:
        result = await self.call("exec", vm=vm, command=command)
        assert result["exit_code"] == 0, result
        return str(result["stdout"]).strip()


async def check_commands(tools: Tools) -> None:
    result = await tools.call("exec", vm="pal", command="pwd; cat; echo oops >&2; exit 3", directory="/tmp")
    assert (result["exit_code"], result["stdout"], result["stderr"]) == (3, "/tmp\n", "oops\n"), result

    result = await tools.call("exec", vm="pal", command="seq 100000", max_output_bytes=28)
    assert result["stdout"] == "1\n2\n3\n4\n5\n6\n7\n\n[588867 bytes left out]\n\n99999\n100000\n", result
    assert result["truncated"] and result["stdout_bytes"] == 588895

    await tools.run_shell("sleep 1001 >/dev/null 2>&1 &")
    ignores_signals = "trap '' TERM HUP; sleep 1002 & echo so far; sleep 1002"
    result = await tools.call("exec", vm="pal", command=ignores_signals, timeout_seconds=8)
    assert (result["timed_out"], result["exit_code"], result["stdout"]) == (True, None, "so far\n"), result
    assert await tools.run_shell("ps -o args | grep ^sleep") == "sleep 1001"

    # The FIFO has a writer only while the cancelled command is running.
    await tools.run_shell("mkfifo /tmp/alive /tmp/started")
    reader = asyncio.create_task(tools.run_shell("cat /tmp/alive"))
    cancelled = asyncio.create_task(tools.run_shell("exec >/tmp/alive; echo >/tmp/started; sleep 1003"))
    await tools.run_shell("cat /tmp/started")
    cancelled.cancel()
    await reader

    await tools.expect_error("1 to 3600", "exec", vm="pal", command="true", timeout_seconds=0)
    await tools.expect_error("write it to a file", "exec", vm="pal", command="#" * 20000)
    await tools.expect_error("unknown field `timeout`", "exec", vm="pal", command="true", timeout=1)


async def check_files(tools: Tools) -> None:
    await tools.call("write_file", vm="pal", path=SPECIAL_CHARACTER_PATH, content="naïve\n")
    first = await tools.call("read_file", vm="pal", path=SPECIAL_CHARACTER_PATH, limit=3)
    assert first == {"content": "na", "encoding": "text", "size": 7, "next_offset": 2}, first
    remainder = await tools.call("read_file", vm="pal", path=SPECIAL_CHARACTER_PATH, offset=2)
    assert (remainder["content"], remainder["next_offset"]) == ("ïve\n", None), remainder
    assert await tools.run_shell("stat -c %a /tmp/-new*/*") == "644"

    data = base64.b64encode(random.Random(1).randbytes(1 << 20)).decode()
    await tools.run_shell("touch /tmp/tool; chmod 750 /tmp/tool; ln -s tool /tmp/link")
    await tools.call("write_file", vm="pal", path="/tmp/link", content=data, encoding="base64")
    complete = await tools.call("read_file", vm="pal", path="/tmp/tool", limit=1 << 20)
    assert (complete["content"], complete["encoding"], complete["next_offset"]) == (data, "base64", None)
    assert await tools.run_shell("stat -c %a /tmp/tool") == "750"

    await tools.expect_error("No such file", "read_file", vm="pal", path="/absent")
    await tools.expect_error("not a regular file", "read_file", vm="pal", path="/tmp/alive")
    await tools.expect_error("not a regular file", "write_file", vm="pal", path="/tmp", content=data)
    await tools.expect_error("absolute path", "write_file", vm="pal", path="notes", content="")
    await tools.expect_error("at most 4194304", "write_file", vm="pal", path="/big", content="x" * (5 << 20))


async def check_lifecycle(tools: Tools) -> None:
    # Only three of the five pods fit the quota. Their VMs must be removed by the time the call returns.
    await tools.expect_error("No sub-agent was added", "fork", set="pal", count=5)
    (main_agent,) = (await tools.call("list"))["sets"][0]["children"]
    assert main_agent["children"] == [], main_agent
    for slot in range(1, 6):
        await tools.expect_error("no set or VM named", "exec", vm=f"pal-{slot}", command="true")
    assert (await tools.call("fork", set="pal"))["vms"] == ["pal-1"]
    await tools.expect_error("is a VM of the set pal", "create", name="pal-1", image="busybox")
    await tools.expect_error("no set or VM named plain", "exec", vm="plain", command="true")
    assert (await tools.call("checkpoint", set="pal", name="good"))["vms"] == 2
    await tools.run_shell("rm /tmp/tool", "pal-1")
    assert (await tools.call("rollback", set="pal"))["checkpoint"] == "good"
    await tools.call("hibernate", name="pal-1")
    await tools.expect_error("hibernated", "exec", vm="pal-1", command="true")
    await tools.call("wake", name="pal-1")
    await tools.run_shell("test -s /tmp/tool && pidof sleep", "pal-1")

    assert (await tools.call("create", name="twin", from_checkpoint="good"))["vms"] == ["twin-0", "twin-1"]
    listing = await tools.call("list")
    assert [(item["name"], item["head"]) for item in listing["sets"]] == [("pal", "good"), ("twin", "good")]
    assert [item["parent"] for item in listing["checkpoints"]] == [None, "good"], listing
    await tools.call("delete_checkpoint", name="good")
    assert await tools.call("delete", set="twin") == {"deleted": "twin", "saved": []}


async def check_failed_fork_saves_nothing(tools: Tools) -> None:
    await tools.call("create", name="aborted", image="busybox", memory="256Mi")
    await tools.expect_error("No sub-agent was added", "fork", set="aborted", count=5)
    assert (await tools.call("delete", set="aborted"))["saved"] == ["vk-agents-aborted-0"]


async def main(brood: str, agent: str, viewer: str) -> None:
    def server_parameters(kubeconfig: str) -> StdioServerParameters:
        return StdioServerParameters(command=brood, args=["mcp", "--kubeconfig", kubeconfig, "-n", "agents"])

    async with Client(server_parameters(agent)) as client:
        listed = (await client.list_tools()).tools
        assert len(listed) == 12 and all(tool.description for tool in listed)
        read_only = [tool.name for tool in listed if tool.annotations and tool.annotations.read_only_hint]
        assert read_only == ["list", "read_file"], read_only

        tools = Tools(client)
        await tools.expect_error("give an image", "create", name="pal")
        for name in ["../../default/pods/x", "..", "pal?watch=1", "pal%2f", ""]:
            await tools.expect_error("a name is up to", "delete", set=name)
        await tools.call("create", name="pal", image="busybox", memory="256Mi", snapshot_policy="never")
        await check_commands(tools)
        await check_files(tools)
        await check_lifecycle(tools)
        await check_failed_fork_saves_nothing(tools)

    # The read-only client also tests the handshake of earlier protocol versions.
    async with Client(server_parameters(viewer), mode="legacy") as client:
        tools = Tools(client)
        listing = await tools.call("list")
        assert ([item["name"] for item in listing["sets"]], listing["checkpoints"]) == (["pal"], [])
        await tools.expect_error("forbidden", "exec", vm="pal", command="true")
        await tools.expect_error("forbidden", "checkpoint", set="pal")
        await tools.expect_error("forbidden", "delete", set="pal")


asyncio.run(asyncio.wait_for(main(*sys.argv[1:]), 400))
