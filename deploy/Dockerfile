# One image for controllers, nodes and the command line. From the project's root:
#
#   docker build -f deploy/Dockerfile -t roost:local .
#
# Run it with --init: something has to reap the processes that functions leave behind.

# Any image with a shell, and Python 3.11 or later with venv. Functions run on that Python.
ARG BASE=python:3.12-slim

FROM $BASE AS build
RUN python3 -m venv /opt/roost
COPY . /project
WORKDIR /project
# If deploy/wheels exists, everything comes from there and the build needs no network.
RUN if [ -d deploy/wheels ]; then export PIP_NO_INDEX=1 PIP_FIND_LINKS=deploy/wheels; fi \
 && /opt/roost/bin/pip install --quiet --no-cache-dir --disable-pip-version-check \
        --constraint requirements-dev.txt '.[cluster]' \
 && cp deploy/*.sh /opt/roost/

FROM $BASE
COPY --from=build /opt/roost /opt/roost
# A new volume takes its owner from the folder that it covers.
RUN echo 'roost:x:7667:7667::/var/lib/roost:/bin/sh' >> /etc/passwd \
 && echo 'roost:x:7667:' >> /etc/group \
 && mkdir -p /var/lib/roost /blobs /ticket \
 && chmod 700 /var/lib/roost /blobs /ticket \
 && chown 7667:7667 /var/lib/roost /blobs /ticket
ENV PATH=/opt/roost/bin:$PATH ROOST_HOME=/var/lib/roost
USER 7667:7667
WORKDIR /var/lib/roost
VOLUME /var/lib/roost
EXPOSE 7667
ENTRYPOINT ["roost"]
CMD ["serve", "--host", "0.0.0.0"]
