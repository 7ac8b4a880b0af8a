# From the project's root: docker build -f docker/Dockerfile -t streampca .
FROM python:3.12.11-slim-bookworm AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY streampca streampca
RUN python3 -m venv /opt/streampca
RUN /opt/streampca/bin/pip install --no-cache-dir --constraint constraints.txt ".[avro,protobuf]"

FROM python:3.12.11-slim-bookworm
COPY --from=build /opt/streampca /opt/streampca
COPY consumers /opt/consumers
ENV PATH=/opt/streampca/bin:$PATH
USER 10001:10001
ENTRYPOINT ["streampca"]
CMD ["--help"]
