import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ArrayNode;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.Map;
import org.apache.avro.AvroRuntimeException;
import org.apache.avro.Schema;
import org.apache.avro.generic.GenericData;
import org.apache.avro.generic.GenericDatumReader;
import org.apache.avro.generic.GenericDatumWriter;
import org.apache.avro.io.DecoderFactory;
import org.apache.avro.io.EncoderFactory;

/** Reads [[schema, Avro JSON], ...] and prints, for each, {"bytes": base64} or {"error": text}. */
public class AvroOracle {
    public static void main(String[] args) throws IOException {
        ObjectMapper json = new ObjectMapper();
        Map<String, Schema> schemas = new HashMap<>();
        ArrayNode results = json.createArrayNode();
        for (JsonNode pair : json.readTree(System.in)) {
            Schema schema = schemas.computeIfAbsent(
                    pair.get(0).asText(), text -> new Schema.Parser().parse(text));
            try {
                byte[] encoded = encode(schema, pair.get(1).asText());
                results.addObject().put("bytes", encoded);
            } catch (AvroRuntimeException | IOException refusal) {
                results.addObject().put("error", refusal.toString());
            }
        }
        json.writeValue(System.out, results);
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
