# With no SPRING_DATASOURCE_URL, Spring Boot uses an H2 database in memory.
spring:
  liquibase:
    change-log: classpath:db/changelog/shop.sql
    analytics-enabled: false
  main:
    keep-alive: true

# dblock needs no setting. This one is optional, and has its default value.
liquibase:
  lockservice:
    heartbeat:
      timeout: 30
