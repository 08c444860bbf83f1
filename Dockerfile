# One image for every service and for the command line. docs/operations.md says how it is used.
FROM python:3.12-slim AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/rackwise \
    && /opt/rackwise/bin/pip install --no-cache-dir --constraint constraints.txt '.[kubernetes]'

FROM python:3.12-slim
# A new volume takes the owner of the folder that it is mounted on, so each mount point of compose.yaml is made here.
RUN groupadd --gid 10001 rackwise \
    && useradd --uid 10001 --gid 10001 --no-create-home --home-dir /var/lib/rackwise rackwise \
    && install --directory --owner 10001 --group 10001 --mode 700 \
        /var/lib/rackwise /run/database \
        /run/join/inventory /run/join/facility /run/join/scheduler /run/join/console /run/join/node
COPY --from=build /opt/rackwise /opt/rackwise
ENV PATH=/opt/rackwise/bin:$PATH RACKWISE_STATE=/var/lib/rackwise
USER 10001:10001
WORKDIR /var/lib/rackwise
EXPOSE 7400-7403 7480 7500-7503
ENTRYPOINT ["rackwise"]
CMD ["--help"]
