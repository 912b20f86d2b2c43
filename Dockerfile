FROM python:3.13-slim-trixie

ENV PYTHONUNBUFFERED=1 PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1

# Dependencies get a layer of their own, so that a change to the code does not fetch them again.
COPY pyproject.toml /src/
RUN python -c "import tomllib; p = tomllib.load(open('/src/pyproject.toml', 'rb'))['project']; extras = p['optional-dependencies']; print(*p['dependencies'], *extras['bedrock'], *extras['vertex'], sep='\n')" > /src/requirements.txt \
    && pip install --requirement /src/requirements.txt
COPY . /src
# In place of pip's script, rather than as ENTRYPOINT, which `docker compose exec` passes by.
RUN pip install --no-deps /src \
    && install --mode=755 /src/deploy/entrypoint.py /usr/local/bin/refund-agent

RUN useradd --create-home --uid 10001 agent
USER agent
WORKDIR /home/agent

ENTRYPOINT ["refund-agent"]
CMD ["worker"]
