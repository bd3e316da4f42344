FROM python:3.12.11-slim-bookworm AS build
RUN pip install --no-cache-dir uv==0.13.15
ENV UV_PROJECT_ENVIRONMENT=/opt/dunnage UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1
WORKDIR /src
# Dependencies first, so that a change to the code keeps their layer.
COPY pyproject.toml uv.lock README.md ./
RUN uv sync --locked --no-dev --extra ec2 --no-install-project
COPY libs libs
COPY services services
RUN uv sync --locked --no-dev --extra ec2 --no-editable

FROM python:3.12.11-slim-bookworm
COPY --from=build /opt/dunnage /opt/dunnage
ENV PATH=/opt/dunnage/bin:$PATH METRICS_HOST=0.0.0.0
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["dunnage"]
