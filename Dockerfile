FROM python:3.12.11-slim-bookworm

ENV PYTHONUNBUFFERED=1 PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1

# Dependencies get a layer of their own, so that a change to the code does not fetch them again.
COPY pyproject.toml /src/
RUN python -c "import tomllib; print(*tomllib.load(open('/src/pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" > /src/requirements.txt \
    && pip install --requirement /src/requirements.txt
COPY . /src
RUN pip install --no-deps /src

RUN useradd --create-home --uid 10001 agent
USER agent
WORKDIR /home/agent

ENTRYPOINT ["refund-agent"]
CMD ["worker"]
