<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
    xsi:schemaLocation="http://maven.apache.org/POM/4.0.0 https://maven.apache.org/xsd/maven-4.0.0.xsd">
  <modelVersion>4.0.0</modelVersion>

  <parent>
    <groupId>io.github.postern</groupId>
    <artifactId>postern-parent</artifactId>
    <version>0.1.0</version>
    <relativePath>../../sdk/java</relativePath>
  </parent>

  <artifactId>postern-jms-bench</artifactId>
  <description>Runs one JMS program on Postern and on ActiveMQ Classic, and compares their rates.</description>

  <properties>
    <maven.install.skip>true</maven.install.skip>
  </properties>

  <dependencies>
    <dependency>
      <groupId>io.github.postern</groupId>
      <artifactId>postern-jms</artifactId>
    </dependency>
    <dependency>
      <groupId>io.github.postern</groupId>
      <artifactId>postern-testkit</artifactId>
    </dependency>
    <dependency>
      <groupId>org.apache.activemq</groupId>
      <artifactId>activemq-client</artifactId>
      <version>6.2.8</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-nop</artifactId>
      <version>2.0.17</version>
      <scope>runtime</scope>
    </dependency>
  </dependencies>
</project>
