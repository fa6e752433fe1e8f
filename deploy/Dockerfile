# From the project's root: docker build --file deploy/Dockerfile --tag capgate:0.2.0 .
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build
WORKDIR /source
COPY . .
# The lock file fixes every version. As a constraint, it installs none of the development tools that it also lists.
RUN python -m venv /opt/capgate \
    && /opt/capgate/bin/pip install --no-cache-dir --constraint requirements/dev.txt ".[all]" \
    && install --mode 755 deploy/make-certs.sh /opt/capgate/bin/

FROM ${BASE}
# A new volume takes the owner and the mode of the folder that it is mounted on.
RUN useradd --uid 10001 --user-group --home-dir /var/lib/capgate --shell /usr/sbin/nologin capgate \
    && install --directory --owner capgate --group capgate --mode 700 \
        /var/lib/capgate /var/lib/capgate/certs /var/lib/capgate/session \
        /pki/ca /pki/authz /pki/tools /pki/launcher /pki/console /pki/admin /pki/agent
COPY --from=build /opt/capgate /opt/capgate
ENV PATH=/opt/capgate/bin:$PATH PYTHONUNBUFFERED=1
USER 10001:10001
WORKDIR /var/lib/capgate
CMD ["capgate", "--help"]
