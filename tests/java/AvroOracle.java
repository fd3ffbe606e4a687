import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ArrayNode;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.math.BigDecimal;
import java.nio.ByteBuffer;
import java.util.Collection;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.LinkedHashMap;
import java.util.Map;
import org.apache.avro.Conversions;
import org.apache.avro.NameValidator;
import org.apache.avro.Schema;
import org.apache.avro.data.TimeConversions;
import org.apache.avro.generic.GenericData;
import org.apache.avro.generic.GenericDatumReader;
import org.apache.avro.generic.GenericDatumWriter;
import org.apache.avro.generic.GenericEnumSymbol;
import org.apache.avro.generic.GenericRecord;
import org.apache.avro.io.DecoderFactory;
import org.apache.avro.io.EncoderFactory;

/**
 * Reads [[schema, input], ...] and prints, for each, {"result": ...} or {"error": text}. With the
 * argument "encode", an input is Avro JSON and its result base64. With "decode", an input is base64
 * and its result says what the value means.
 */
public class AvroOracle {
    public static void main(String[] args) throws IOException {
        ObjectMapper json = new ObjectMapper();
        Map<String, Schema> schemas = new HashMap<>();
        ArrayNode results = json.createArrayNode();
        for (JsonNode pair : json.readTree(System.in)) {
            Schema schema = schemas.computeIfAbsent(
                    pair.get(0).asText(), AvroOracle::parse);
            try {
                Object result = args[0].equals("encode")
                        ? encode(schema, pair.get(1).asText())
                        : decode(schema, pair.get(1).binaryValue());
                results.addObject().putPOJO("result", result);
            } catch (RuntimeException | IOException refusal) {
                results.addObject().put("error", refusal.toString());
            }
        }
        json.writeValue(System.out, results);
    }

    /** Checks neither names nor defaults, so that it reads what a lenient registry holds. */
    private static Schema parse(String text) {
        return new Schema.Parser(NameValidator.NO_VALIDATION).setValidateDefaults(false).parse(text);
    }

    private static Object decode(Schema schema, byte[] bytes) throws IOException {
        var data = new GenericData();
        data.addLogicalTypeConversion(new Conversions.DecimalConversion());
        data.addLogicalTypeConversion(new TimeConversions.DateConversion());
        data.addLogicalTypeConversion(new TimeConversions.TimeMillisConversion());
        data.addLogicalTypeConversion(new TimeConversions.TimestampMillisConversion());
        data.addLogicalTypeConversion(new TimeConversions.TimestampMicrosConversion());
        var decoder = DecoderFactory.get().binaryDecoder(bytes, null);
        Object datum = new GenericDatumReader<>(schema, schema, data).read(null, decoder);
        if (!decoder.isEnd()) {
            throw new IOException("Bytes are left after the value");
        }
        return meaning(datum);
    }

    /** A record becomes an object, an array or a map a list, and a scalar its kind and value. */
    private static Object meaning(Object datum) {
        if (datum instanceof GenericRecord record) {
            Map<String, Object> fields = new LinkedHashMap<>();
            for (Schema.Field field : record.getSchema().getFields()) {
                fields.put(field.name(), meaning(record.get(field.pos())));
            }
            return fields;
        }
        if (datum instanceof Map<?, ?> map) {
            return map.entrySet().stream()
                    .sorted((a, b) -> a.getKey().toString().compareTo(b.getKey().toString()))
                    .map(entry -> new Object[] {meaning(entry.getKey()), meaning(entry.getValue())})
                    .toList();
        }
        if (datum instanceof Collection<?> items) {
            return items.stream().map(AvroOracle::meaning).toList();
        }
        if (datum instanceof ByteBuffer bytes) {
            return "bytes " + HexFormat.of().formatHex(bytes.array(), 0, bytes.limit());
        }
        if (datum instanceof Number) {
            return "number " + new BigDecimal(datum.toString()).stripTrailingZeros();
        }
        if (datum instanceof CharSequence || datum instanceof GenericEnumSymbol) {
            return "text " + datum;
        }
        return datum == null ? "null" : datum.getClass().getSimpleName() + " " + datum;
    }

    private static byte[] encode(Schema schema, String text) throws IOException {
        var decoder = DecoderFactory.get().jsonDecoder(schema, text);
        var reader = new GenericDatumReader<>(schema, schema, new OrderedMaps());
        Object datum = reader.read(null, decoder);
        var bytes = new ByteArrayOutputStream();
        var encoder = EncoderFactory.get().directBinaryEncoder(bytes, null);
        new GenericDatumWriter<>(schema).write(datum, encoder);
        return bytes.toByteArray();
    }

    /** Avro's own maps are hashed, which would write entries in another order than was given. */
    private static class OrderedMaps extends GenericData {
        @Override
        public Object newMap(Object old, int size) {
            return new LinkedHashMap<>();
        }
    }
}
