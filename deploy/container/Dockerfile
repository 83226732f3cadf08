# From the repository's root: docker build --file deploy/container/Dockerfile --tag cairn:0.1.0 .
FROM debian:12-slim AS build
# hadolint ignore=DL3008
RUN apt-get update \
 && apt-get install --yes --no-install-recommends ca-certificates python3 python3-pip \
 && rm -rf /var/lib/apt/lists/*
WORKDIR /source
COPY . .
# With --build-arg CPU_ONLY=yes the image is small, and has neither CUDA nor Python.
ARG CPU_ONLY=
RUN --mount=type=cache,target=/root/.cache ./dev install /opt/cairn ${CPU_ONLY:+--cpu}

# Jobs run in this image, so derive one that has what yours need.
FROM debian:12-slim
COPY --from=build /opt/cairn /opt/cairn
RUN useradd --uid 1000 --create-home cairn && install -d -o cairn -g cairn /workspace
ENV PATH=/opt/cairn/bin:$PATH:/opt/cairn/lib/cairn/python/bin CAIRN_HOME=/workspace
USER 1000
WORKDIR /home/cairn
ENTRYPOINT ["cairn"]
CMD ["--help"]
