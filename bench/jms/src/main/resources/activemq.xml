<!-- The settings of bench/internal/peers/activemq.xml, with an OpenWire port in place of STOMP's. -->
<beans xmlns="http://www.springframework.org/schema/beans" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
  xsi:schemaLocation="http://www.springframework.org/schema/beans http://www.springframework.org/schema/beans/spring-beans-2.0.xsd
  http://activemq.apache.org/schema/core http://activemq.apache.org/schema/core/activemq-core.xsd">
  <bean class="org.springframework.beans.factory.config.PropertyPlaceholderConfigurer"/>
  <broker xmlns="http://activemq.apache.org/schema/core" brokerName="bench" useJmx="false" advisorySupport="false"
    dataDirectory="${activemq.base}">
    <destinationPolicy>
      <policyMap>
        <policyEntries>
          <policyEntry queue=">" producerFlowControl="false" optimizedDispatch="true"/>
        </policyEntries>
      </policyMap>
    </destinationPolicy>
    <persistenceAdapter>
      <kahaDB directory="${activemq.base}/kahadb" journalDiskSyncStrategy="always" preallocationStrategy="zeros"/>
    </persistenceAdapter>
    <transportConnectors>
      <transportConnector name="openwire" uri="${bench.url}"/>
    </transportConnectors>
  </broker>
</beans>
