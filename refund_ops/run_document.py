from refund_agent.agent.run_document import RunDocument as RunDocument
