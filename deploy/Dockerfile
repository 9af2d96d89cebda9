# From the repository's root: docker build -f deploy/Dockerfile -t rerail .
FROM python:3.13-slim

COPY pyproject.toml README.md LICENSE /source/
COPY src /source/src
RUN pip install --no-cache-dir "/source[postgres]" \
    && rm -r /source \
    && useradd --uid 10001 rerail \
    && install --directory --owner rerail /data

USER 10001
VOLUME /data
ENV RERAIL_HOST=0.0.0.0 RERAIL_DB=/data/rerail.db RERAIL_LOG_FORMAT=json
EXPOSE 7245
ENTRYPOINT ["rerail"]
CMD ["serve"]
