from refund_agent.agent.run_view import run_view as run_view
