# Untested: this file has not been built under Docker.
FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -o /postern ./cmd/postern

# The image holds no PostgreSQL, so it needs POSTERN_DATABASE_URL.
FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /postern /postern
USER 65534:65534
ENV POSTERN_LISTEN=0.0.0.0:7470 POSTERN_LOG_FORMAT=json
EXPOSE 7470
ENTRYPOINT ["/postern"]
CMD ["serve"]
