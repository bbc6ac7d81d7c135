from langchain_core.language_models.fake_chat_models import FakeMessagesListChatModel
from langchain_core.messages import AIMessage


class Scripted(FakeMessagesListChatModel):
    def bind_tools(self, tools, **options):
        return self


def scripted(*calls):
    """A LangChain model that makes these (name, arguments) calls in turn."""
    turns = [
        AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": f"call{turn}"}])
        for turn, (name, arguments) in enumerate(calls)
    ]
    return Scripted(responses=[*turns, AIMessage("done")])
