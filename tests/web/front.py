"""A web app that calls a batch function and reads a stream, for the tests of other set-ups."""

FRONT = """
    import asyncio, roost

    @roost.function(batch=8, max_workers=1)
    def shout(word: list[str]):
        return [each.upper() for each in word]

    @roost.function
    def spell(word):
        yield from word

    async def app(scope, receive, send):
        if scope["type"] == "http":
            words = await asyncio.gather(*map(shout.remote_async, ["a", "b", "c" * 20_000]))
            words.append(await shout.remote_async("d"))
            words += [each async for each in spell.stream_async(scope["scheme"])]
            await send({"type": "http.response.start", "status": 200})
            await send({"type": "http.response.body", "body": "".join(words).encode()})

    api = roost.web(app, public=True)
"""
# What it answers, before the request's scheme.
SHOUTED = b"AB" + b"C" * 20_000 + b"D"
